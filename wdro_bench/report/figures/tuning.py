"""Clean against noisy validation accuracy, with each method's chosen variant ringed."""

from collections.abc import Sequence
from typing import Any

from matplotlib.lines import Line2D

from wdro_bench.report.analysis.grouping import group
from wdro_bench.report.analysis.notes import protocol_note
from wdro_bench.report.analysis.tuning import Tuning
from wdro_bench.report.analysis.wording import condition_title
from wdro_bench.report.figures.drawing import Styles, add_legend, panels
from wdro_bench.report.formats.document import Picture
from wdro_bench.report.formats.style import figure_files

RING: dict[str, Any] = {"marker": "o", "markersize": 9, "fillstyle": "none", "color": "black"}


def tuning_figure(tunings: Sequence[Tuning], styles: Styles) -> Picture:
    by_panel = group(tunings, lambda tuning: (tuning.chosen.setup, tuning.chosen.condition))
    figure, axes = panels([setup.title() for setup, _ in by_panel], 2.2)
    for ((_, condition), own), drawn in zip(by_panel.items(), axes, strict=True):
        for candidates, chosen in own:
            points = {x.variant: (x.summary.mean, y.summary.mean) for x, y in candidates}
            drawn.plot(*zip(*points.values(), strict=True), color="#bbbbbb", linewidth=0.8)
            for variant, point in points.items():
                drawn.plot(*point, **styles[variant])
            drawn.plot(*points[chosen.variant], **RING)
        drawn.margins(0.1)
        drawn.set(xlabel="Clean (validation), %", ylabel=f"{condition_title(condition)}, %")
    variants = dict.fromkeys(s.variant for tuning in tunings for s, _ in tuning.candidates)
    marks = [(v.title, styles[v]) for v in variants] + [("chosen", RING)]
    add_legend(figure, [(title, Line2D([], [], linestyle="", **look)) for title, look in marks])
    note = protocol_note(run for tuning in tunings for run in tuning.chosen.setup.all_runs)
    caption = f"Means over seeds. A line joins the variants of one method. {note}"
    return Picture("tuning_plot", "Clean against noisy accuracy", caption, figure_files(figure))
