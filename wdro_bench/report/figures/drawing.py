"""What the report's figures share: a look for each variant, panels, a legend, and saving."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from wdro_bench.report.analysis.grouping import Variant
from wdro_bench.report.analysis.loading import StoredRun
from wdro_bench.report.analysis.notes import protocol_note
from wdro_bench.report.analysis.protocol import METHODS
from wdro_bench.report.formats.document import Picture
from wdro_bench.report.formats.style import (
    COLUMN_WIDTH,
    PAGE_WIDTH,
    figure_files,
    line_style,
    plain,
)

Style = dict[str, Any]
Styles = dict[Variant, Style]
CHARACTERS_PER_INCH = 15


def variant_styles(variants: Sequence[Variant]) -> Styles:
    """The paper's four methods keep their look in every report; the others follow them."""
    known = {v: list(METHODS).index(v.key) for v in variants if v.key in METHODS}
    free = (index for index in range(len(variants)) if index not in known.values())
    return {v: line_style(known[v] if v in known else next(free)) for v in variants}


def panels(titles: Sequence[str], height: float, most_across: int = 4) -> tuple[Figure, list[Axes]]:
    """One or two panels fill a column of a paper, and more fill the page's width."""
    across = min(most_across, {1: 1, 2: 1, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}.get(len(titles), 4))
    width, down = COLUMN_WIDTH if across == 1 else PAGE_WIDTH, math.ceil(len(titles) / across)
    figure = Figure(figsize=(width, 0.4 + down * height))
    axes = [figure.add_subplot(down, across, i + 1) for i in range(len(titles))]
    for panel, title in zip(axes, titles, strict=True):
        panel.set_title(_wrapped(title, width / across - 0.05), fontsize=7)
    return figure, axes


def _wrapped(text: str, inches: float) -> str:
    return "\n".join(map(plain, textwrap.wrap(text, int(inches * CHARACTERS_PER_INCH))))


def add_legend(figure: Figure, entries: Sequence[tuple[str, Style]]) -> None:
    """Above the panels, which keep their size however many entries there are."""
    width, height = figure.get_size_inches()
    longest = max(len(title) for title, _ in entries) + 6
    down = math.ceil(len(entries) / max(1, int(width * CHARACTERS_PER_INCH / longest)))
    across = math.ceil(len(entries) / down)
    labels = [_wrapped(title, width - 0.6) for title, _ in entries]
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / across)
    figure.set_size_inches(width, height + 0.17 * lines)
    handles = [Line2D([], [], **style) for _, style in entries]
    figure.legend(
        handles,
        labels,
        loc="outside upper center",
        ncols=across,
        columnspacing=1.2,
        handlelength=1.8,
    )


def picture(figure: Figure, name: str, title: str, text: str, runs: Iterable[StoredRun]) -> Picture:
    return Picture(name, title, f"{text} {protocol_note(runs)}", figure_files(figure))
