"""Which figures a report gets, and why it goes without the others."""

from dataclasses import dataclass, field

from wdro_bench.errors import UserError
from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.contests import Scores
from wdro_bench.report.curves import draw_chart, learning_chart, level_chart, size_chart
from wdro_bench.report.document import Picture
from wdro_bench.report.drawing import method_styles
from wdro_bench.report.paper_figures import figure1, gradient_figures
from wdro_bench.report.study_figures import tuning_figure, worst_case_figure
from wdro_bench.report.style import styled
from wdro_bench.report.traces import MEASURES, gradient_setup
from wdro_bench.report.tuning import Choice
from wdro_bench.report.worst_case import Rise

FIGURE1_LEVELS = 5


@dataclass
class Figures:
    pictures: list[Picture] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    causes: list[str] = field(default_factory=list)
    """For the terminal only, since they name this machine's paths."""


@styled()
def draw_figures(scores: Scores, choices: list[Choice], rises: list[Rise]) -> Figures:
    figures, styles = Figures(), method_styles(scores.study)
    _add_figure1(figures, scores)
    setup = gradient_setup(scores.study.setups)
    papers, others = (gradient_figures(setup, m, styles) if setup else [] for m in MEASURES)
    figures.pictures += papers + others
    if not papers:
        lacking = "gradient norms" + " on the authors' measure" * bool(others)
        figures.omissions.append(f"Figures 2 and 3 are left out: no finished run has {lacking}.")
    levels = (level_chart(scores, shift) for shift in scores.shifts)
    for chart in (learning_chart(scores.study), *levels, size_chart(scores)):
        figures.pictures += draw_chart(chart, styles)
    figures.pictures += [tuning_figure(choices, styles)] if choices else []
    figures.pictures += [worst_case_figure(rises, styles)] if rises else []
    return figures


def _add_figure1(figures: Figures, scores: Scores) -> None:
    """From the first data set that is at hand."""
    levels = sorted({c.condition.level for c in scores.under(SALT_PEPPER)} - {0})
    if not levels:
        figures.omissions.append("Figure 1 is left out: no finished run was tested under noise.")
        return
    by_data = {setup.settings["dataset"]: setup.all_runs[0] for setup in scores.study.setups}
    causes = []
    for run in by_data.values():
        try:
            figures.pictures.append(figure1(run, levels[:FIGURE1_LEVELS]))
            return
        except UserError as error:
            causes.append(str(error))
    names = " or ".join(map(str, by_data))
    figures.omissions.append(f"Figure 1 is left out: the images of {names} could not be loaded.")
    figures.causes += causes
