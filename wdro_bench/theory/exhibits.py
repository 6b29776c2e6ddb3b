"""The tables and figures of the two numerical checks."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from wdro_bench.files import replace_file
from wdro_bench.report.formats.markdown import to_markdown
from wdro_bench.report.formats.spreadsheet import to_csv
from wdro_bench.report.formats.style import COLUMN_WIDTH, figure_files, line_style, styled
from wdro_bench.report.formats.table import Column, Table

PANEL_HEIGHT = 1.9
LEGEND_HEIGHT = 0.6


def rates_table(errors: pd.DataFrame) -> Table:
    radii = errors.radius.unique()
    rows = [
        [
            f"{series.p.iloc[0]:g}",
            series.estimate.iloc[0],
            *(f"{error:.2e}" for error in series.error),
            f"{series.slope.iloc[0]:.2f}",
            f"{series.predicted_slope.iloc[0]:.2f}",
        ]
        for _, series in errors.groupby(["p", "estimate"], sort=False)
    ]
    columns = [
        Column("p", "label"),
        Column("Estimate", "label"),
        *(Column(f"{radius:.3g}", group="Error at radius α") for radius in radii),
        Column("measured", group="Slope"),
        Column("predicted", group="Slope"),
    ]
    solved = errors.drop_duplicates(["p", "radius"])
    caption = (
        "Distance from the true worst-case risk of h(z) = sin z₁ + z₁z₂ + ½ cos 2z₂ on four "
        "points, with the Euclidean ground norm. Eq. (8) moves each point downhill by β. Slopes "
        "are least-squares fits of log error on log α. The bounds on the true value are at most "
        f"{(solved.upper - solved.lower).max():.0e} apart; {solved.certified.sum()} of "
        f"{len(solved)} upper bounds are certified, and the others come from a global search."
    )
    title = "Approximation rates (Theorems 1 and 4)"
    return Table("rates", title, columns, rows, caption, errors.to_dict("records"))


def consistency_table(risks: pd.DataFrame) -> Table:
    rows = [
        [measure, learner, *(f"{mean:.2e}" for mean in runs["mean"]), f"{runs.slope.iloc[0]:.2f}"]
        for measure, measured in risks.groupby("measure", sort=False)
        for learner, runs in measured.groupby("learner", sort=False)
    ]
    columns = [
        Column("Measure", "label"),
        Column("Minimiser of", "label"),
        *(Column(str(size), group="Sample size n") for size in risks.n.unique()),
        Column("Slope in n"),
    ]
    caption = (
        "Regression y ≈ θx with x ~ U(−1, 1), y = x + U(−½, ½) and radius α = n^(−1/4). Each cell "
        f"is the mean over {risks.trials.iloc[0]} samples (seed {risks.seed.iloc[0]}); standard "
        f"errors are at most {(risks.standard_error / risks['mean']).max():.0%} of the mean. "
        "Eq. (8) replaces y by y − β sign(x); the fixed β is a control that the theorems do not "
        "cover. The theorems give upper bounds: they predict that errors fall, not these slopes."
    )
    title = "Risk consistency (Theorems 2, 3, 5 and 6)"
    return Table("consistency", title, columns, rows, caption, risks.to_dict("records"))


def draw_rates(errors: pd.DataFrame) -> Figure:
    figure, panels = _stacked_panels(errors.p.nunique())
    for panel, (p, of_order) in zip(panels, errors.groupby("p"), strict=True):
        for index, (name, series) in enumerate(of_order.groupby("estimate", sort=False)):
            # Two pairs of estimates nearly coincide, so the perturbed ones are dashed and hollow.
            look = line_style(index)
            look.update({"linestyle": "--", "markerfacecolor": "none"} if "β" in name else {})
            panel.plot(series.radius, series.error, label=name, **look)
        panel.set(title=f"Order p = {p:g}", ylabel="Error against the\ntrue worst case")
    return _finish(figure, panels, "Radius α")


def draw_consistency(risks: pd.DataFrame) -> Figure:
    figure, panels = _stacked_panels(risks.measure.nunique())
    for panel, (measure, rows) in zip(panels, risks.groupby("measure", sort=False), strict=True):
        for index, (name, runs) in enumerate(rows.groupby("learner", sort=False)):
            spread = 2 * runs.standard_error
            panel.errorbar(runs.n, runs["mean"], spread, label=name, **line_style(index))
        panel.set_ylabel(measure.capitalize())
    return _finish(figure, panels, "Sample size n (bars: two standard errors)")


def _stacked_panels(count: int) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(COLUMN_WIDTH, count * PANEL_HEIGHT + LEGEND_HEIGHT))
    return figure, list(figure.subplots(count, sharex=True, squeeze=False)[:, 0])


def _finish(figure: Figure, panels: list[Axes], x_label: str) -> Figure:
    for panel in panels:
        panel.set_xscale("log", base=2)
        panel.set_yscale("log")
        panel.xaxis.set_minor_locator(NullLocator())
    panels[-1].set_xlabel(x_label)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


EXHIBITS = {
    "rates": (rates_table, draw_rates),
    "consistency": (consistency_table, draw_consistency),
}


def write_exhibits(check: str, results: pd.DataFrame, out: Path) -> tuple[Table, list[Path]]:
    """Write a check's table and figure under `out`, and give the table and the files."""
    tabulate, draw = EXHIBITS[check]
    table = tabulate(results)
    files: dict[str, str | bytes] = {"csv": to_csv(table), "md": to_markdown(table)}
    with styled():
        files |= figure_files(draw(results))
    out.mkdir(parents=True, exist_ok=True)
    paths = {out / f"{check}.{suffix}": content for suffix, content in files.items()}
    for path, content in paths.items():
        replace_file(path, content)
    return table, list(paths)
