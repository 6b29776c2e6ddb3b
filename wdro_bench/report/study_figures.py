"""The figures of studies beyond the paper's: tuning, and the worst shift within a radius."""

from collections.abc import Sequence
from typing import Any

from matplotlib.lines import Line2D

from wdro_bench.report.document import Picture
from wdro_bench.report.drawing import Styles, add_legend, panels
from wdro_bench.report.study import group, protocol_note
from wdro_bench.report.style import figure_files
from wdro_bench.report.tuning import Choice
from wdro_bench.report.wording import condition_title
from wdro_bench.report.worst_case import CAVEAT, Rise

RING: dict[str, Any] = {"marker": "o", "markersize": 9, "fillstyle": "none", "color": "black"}


def tuning_figure(choices: Sequence[Choice], styles: Styles) -> Picture:
    by_panel = group(choices, lambda choice: (choice.setup, choice.condition))
    figure, axes = panels([setup.title() for setup, _ in by_panel], 2.2)
    for ((_, condition), own), drawn in zip(by_panel.items(), axes, strict=True):
        for choice in own:
            points = {
                c.method: (c.clean.summary.mean, c.noisy.summary.mean) for c in choice.candidates
            }
            drawn.plot(*zip(*points.values(), strict=True), color="#bbbbbb", linewidth=0.8)
            for method, point in points.items():
                drawn.plot(*point, **styles[method])
            drawn.plot(*points[choice.chosen.method], **RING)
        drawn.margins(0.1)
        drawn.set(xlabel="Clean (validation), %", ylabel=f"{condition_title(condition)}, %")
    methods = dict.fromkeys(c.method for choice in choices for c in choice.candidates)
    marks = [(m.title, styles[m]) for m in methods] + [("chosen", RING)]
    add_legend(figure, [(title, Line2D([], [], linestyle="", **look)) for title, look in marks])
    note = protocol_note(run for choice in choices for run in choice.setup.all_runs)
    caption = f"Means over seeds. A line joins the variants of one method. {note}"
    return Picture("tuning_plot", "Clean against noisy accuracy", caption, figure_files(figure))


def worst_case_figure(rises: Sequence[Rise], styles: Styles) -> Picture:
    by_setup = group(rises, lambda rise: rise.setup)
    figure, axes = panels([setup.title() for setup in by_setup], 2.0)
    for own, drawn in zip(by_setup.values(), axes, strict=True):
        for method, curve in group(own, lambda rise: rise.method).items():
            radii, start = [0, *(rise.radius for rise in curve)], curve[0].clean.mean
            drawn.plot(radii, [start, *(rise.found.mean for rise in curve)], **styles[method])
            predicted = [start, *(rise.predicted.mean for rise in curve)]
            drawn.plot(radii, predicted, "--", color=styles[method]["color"], linewidth=0.8)
        drawn.set(xlabel="Wasserstein radius", ylabel="Test loss")
    methods = dict.fromkeys(rise.method for rise in rises)
    entries = [(m.title, Line2D([], [], **styles[m])) for m in methods]
    add_legend(figure, [*entries, ("eq. (7)", Line2D([], [], linestyle="--", color="black"))])
    note = protocol_note(run for rise in rises for run in rise.setup.runs[rise.method])
    title = "Test loss under the worst shift found"
    return Picture("worst_case_plot", title, f"{CAVEAT} {note}", figure_files(figure))
