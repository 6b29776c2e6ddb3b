"""Clean against noisy validation accuracy, with each method's chosen variant ringed."""

from collections.abc import Sequence

from wdro_bench.report.analysis.grouping import group
from wdro_bench.report.analysis.tuning import Tuning
from wdro_bench.report.analysis.wording import condition_title
from wdro_bench.report.figures.drawing import Style, Styles, add_legend, panels, picture
from wdro_bench.report.formats.document import Picture

RING: Style = {"marker": "o", "markersize": 9, "fillstyle": "none", "color": "black"}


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
    add_legend(figure, [(title, {"linestyle": "", **look}) for title, look in marks])
    runs = (run for tuning in tunings for run in tuning.chosen.setup.all_runs)
    caption = "Means over seeds. A line joins the variants of one method."
    return picture(figure, "tuning_plot", "Clean against noisy accuracy", caption, runs)
