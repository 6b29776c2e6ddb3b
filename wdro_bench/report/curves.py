"""Accuracy against training step, level of shift and training size, with bands over seeds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.accuracy_tables import Line, make_grid, shift_file_name, shift_title
from wdro_bench.report.contests import Contest, Scores
from wdro_bench.report.document import Picture
from wdro_bench.report.drawing import Styles, add_legend, panels
from wdro_bench.report.results import StoredRun
from wdro_bench.report.stats import Summary, summarise
from wdro_bench.report.study import Method, Study, group, protocol_note
from wdro_bench.report.style import figure_files, plain
from wdro_bench.report.traces import learning_curve
from wdro_bench.report.wording import condition_title

PANELS_PER_FIGURE = 12
BANDS = "Lines: the mean over seeds. Bands: ± one sample sd, where there are several seeds."


@dataclass
class Panel:
    title: str
    curves: dict[Method, dict[float, Summary]] = field(default_factory=lambda: defaultdict(dict))
    runs: list[StoredRun] = field(default_factory=list)

    def add(self, x: float, contest: Contest) -> None:
        for method, sample in contest.samples.items():
            self.curves[method][x] = sample.summary
            self.runs += sample.values


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    remark: str
    x_label: str
    panels: list[Panel]
    logarithmic: bool = False


def learning_chart(study: Study) -> Chart:
    found = []
    for setup in study.setups:
        panel = Panel(setup.title(), runs=setup.all_runs)
        for method, runs in setup.runs.items():
            points = (point for run in runs for point in learning_curve(run).items())
            for step, values in group(points, lambda point: point[0]).items():
                panel.curves[method][step] = summarise(value for _, value in values)
        if panel.curves:
            found.append(panel)
    remark = "Clean accuracy, in short runs on a fixed part of the test set until the last step. "
    if not all(run.finished for run in study.runs):
        remark += "Unfinished runs count as far as they got. "
    return Chart("learning_curves", "Learning curves", remark, "Training step", found)


def level_chart(scores: Scores, shift: str) -> Chart:
    scale, x_label = (100, "Noise level (%)") if shift == SALT_PEPPER else (1, f"Level of {shift}")
    found = []
    for line in make_grid(scores, scores.under(shift), shift).lines:
        panel = Panel(_line_title(line))
        for level, contest in line.contests.items():
            panel.add(scale * level, contest)
        found.append(panel)
    title = f"Accuracy against the level of {shift_title(shift)}"
    return Chart(f"{shift_file_name(shift)}_curves", title, "", x_label, found)


def _line_title(line: Line) -> str:
    seed = "" if line.noise_seed is None else f", noise seed {line.noise_seed}"
    return line.setup.title() + seed


def size_chart(scores: Scores) -> Chart:
    found = []
    series = group(scores.table2, lambda c: (c.setup.apart_from("train_size"), c.condition))
    for contests in series.values():
        first = contests[0]
        panel = Panel(f"{first.setup.title(sized=False)}: {condition_title(first.condition)}")
        for contest in contests:
            panel.add(int(contest.setup.settings["train_size"]), contest)
        if len(contests) > 1:
            found.append(panel)
    title = "Accuracy against training size"
    return Chart("accuracy_by_size", title, "", "Training images", found, logarithmic=True)


def draw_chart(chart: Chart, styles: Styles) -> Iterator[Picture]:
    """Nothing for a chart without panels, and several pictures for one with many."""
    for page, start in enumerate(range(0, len(chart.panels), PANELS_PER_FIGURE), 1):
        shown = chart.panels[start : start + PANELS_PER_FIGURE]
        figure, axes = panels([p.title for p in shown], 1.5 if len(shown) > 1 else 1.9)
        for panel, drawn in zip(shown, axes, strict=True):
            for method, curve in panel.curves.items():
                _draw_curve(drawn, curve, styles[method])
            if (cell := drawn.get_subplotspec()) and cell.is_first_col():
                drawn.set_ylabel("Test accuracy (%)")
            _mark_x(drawn, (x for curve in panel.curves.values() for x in curve), chart.logarithmic)
        figure.supxlabel(plain(chart.x_label))
        methods = [method for method in styles if any(method in p.curves for p in shown)]
        add_legend(figure, [(m.title, Line2D([], [], **styles[m])) for m in methods])
        yield Picture(
            chart.name + (f"_{page}" if page > 1 else ""),
            chart.title + (f", part {page}" if page > 1 else ""),
            f"{chart.remark}{BANDS} {protocol_note(run for p in shown for run in p.runs)}",
            figure_files(figure),
        )


def _draw_curve(axes: Axes, curve: dict[float, Summary], style: dict[str, Any]) -> None:
    x: Sequence[float] = sorted(curve)
    mean, sd = np.array([curve[point][:2] for point in x], dtype=float).T
    axes.fill_between(x, mean - sd, mean + sd, color=style["color"], alpha=0.2, linewidth=0)
    axes.plot(x, mean, **style, markersize=2.5, linewidth=1)


def _mark_x(axes: Axes, values: Iterable[float], logarithmic: bool) -> None:
    points = sorted(set(values))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if logarithmic:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(points[:: 1 + len(points) // 7])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if points[-1] >= 2000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    elif logarithmic:
        axes.xaxis.set_major_formatter("{x:g}")
