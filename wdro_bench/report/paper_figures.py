"""The paper's Figures 1, 2 and 3."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from wdro_bench import data
from wdro_bench.data.noise import salt_and_pepper
from wdro_bench.errors import UserError
from wdro_bench.records import SALT_PEPPER
from wdro_bench.report import paper
from wdro_bench.report.document import Picture
from wdro_bench.report.drawing import Styles, panels
from wdro_bench.report.results import StoredRun
from wdro_bench.report.study import Method, Setup, group, protocol_note
from wdro_bench.report.style import COLUMN_WIDTH, figure_files, plain
from wdro_bench.report.traces import TRAINING, Gradients, Measure, read_gradients
from wdro_bench.report.wording import level_title, span

EXAMPLES = 3
METHODS_PER_PANEL, MOST_PANELS = 4, 8
BINS = 240
SMALLEST_NORM = 1e-12
NORM_LABEL = "Gradient norm (ℓ∞)"


def figure1(run: StoredRun, levels: Sequence[float]) -> Picture:
    """A `UserError` if the run's images are not at hand."""
    config = run.record.config
    dataset = config["dataset"]
    folder, path = config.get("data_dir"), dataset.get("path")
    source = data.Source(
        dataset["name"],
        data_dir=Path(folder) if folder else None,
        path=Path(path) if path else None,
        mirror=dataset.get("mirror", False),
    )
    loaded = data.load(source, download=False)
    if loaded.record.fingerprint != run.record.data.fingerprint:
        raise UserError(f"{path or source.name} is no longer the data that these runs trained on.")
    images = loaded.test_images[:EXAMPLES]
    columns = [0, *levels]
    height = 0.25 + COLUMN_WIDTH * len(images) / len(columns) * images.shape[1] / images.shape[2]
    figure = Figure(figsize=(COLUMN_WIDTH, height))
    grid = figure.subplots(len(images), len(columns), squeeze=False)
    for axes, level in zip(grid.T, columns, strict=True):
        title = level_title(SALT_PEPPER, level)
        axes[0].set_title(title if len(columns) <= 4 else title.removesuffix(" noise"))
        for panel, image in zip(axes, salt_and_pepper(images, level, run.seed), strict=True):
            panel.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
            panel.set_axis_off()
    name = str(run.record.settings["dataset"])
    name = paper.DATASET_TITLES.get(name, name)
    return Picture(
        "figure1",
        "Figure 1. Salt-and-pepper noise",
        f"The first test images of {name}. At level p, each colour value becomes black or white "
        "with probability p/2 each.",
        figure_files(figure),
    )


def gradient_figures(setup: Setup, measure: Measure, styles: Styles) -> list[Picture]:
    """The paper's two on its own measure, and their counterparts on any other."""
    gradients = {m: list(by_seed.values()) for m, by_seed in read_gradients(setup, measure).items()}
    if not gradients:
        return []

    def named(number: int, title: str) -> tuple[str, str]:
        if measure is TRAINING:
            return f"figure{number}", f"Figure {number}. {title}"
        return f"figure{number}_{measure.name}", f"{title}, for the {measure.name} model"

    # A method shares its panel with those that perturb alike: its unpenalised twin, for one.
    alike = group(gradients, lambda method: method.settings.get("method.perturbation"))
    sets = [
        methods[start : start + METHODS_PER_PANEL]
        for methods in alike.values()
        for start in range(0, len(methods), METHODS_PER_PANEL)
    ]
    cut = " Filter the runs to see the remaining methods." if len(sets) > MOST_PANELS else ""
    sets = sets[:MOST_PANELS]
    runs = [run for method in gradients for run in setup.runs[method] if run.finished]
    context = (
        f"Taken on {measure.meaning}. {setup.title()}; seeds pooled "
        f"({span(map(len, gradients.values()))} per method).{cut} {protocol_note(runs)}"
    )
    first = next(iter(gradients.values()))[0]
    return [
        Picture(
            *named(2, "Input gradients during training"),
            f"The ℓ∞ norm of the loss's gradient in the input, over {first.norms.shape[1]:,} test "
            "images. Boxes: the quartiles. Whiskers: the 5th and 95th percentiles. " + context,
            figure_files(_boxes(sets, gradients, styles)),
        ),
        Picture(
            *named(3, "Input gradients at the end of training"),
            f"Smoothed histograms of the same norm over {len(first.robust):,} test images, each "
            "with unit area. C1: classified correctly both clean and under 1% noise. C2: all "
            "others. " + context,
            figure_files(_histograms(sets, gradients, styles)),
        ),
    ]


def _panels_for(sets: list[list[Method]]) -> tuple[Figure, list[Axes]]:
    """With one vertical scale, and room for a legend above each."""
    figure, axes = panels([""] * len(sets), 1.3 + 0.28 * max(map(len, sets)), most_across=2)
    for panel in axes[1:]:
        panel.sharey(axes[0])
    return figure, axes


def _log_norms(norms: NDArray) -> NDArray:
    """Norms span many decades, and a saturated softmax makes some exactly zero."""
    return np.log10(np.maximum(norms, SMALLEST_NORM))


def _decades(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(6, integer=True))
    axis.set_major_formatter(FuncFormatter(lambda exponent, _: f"$10^{{{exponent:zg}}}$"))


def _legend(panel: Axes, entries: Sequence[tuple[str, Artist]]) -> None:
    titles, handles = zip(*entries, strict=True)
    panel.legend(
        handles,
        [plain(title) for title in titles],
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=2 if max(map(len, titles)) <= 18 else 1,
        borderaxespad=0,
        fontsize=7,
    )


def _boxes(
    sets: list[list[Method]], gradients: dict[Method, list[Gradients]], styles: Styles
) -> Figure:
    figure, axes = _panels_for(sets)
    steps = sorted({int(step) for runs in gradients.values() for g in runs for step in g.steps})
    for panel, methods in zip(axes, sets, strict=True):
        width, entries = 0.8 / len(methods), []
        for slot, method in enumerate(methods):
            rows = (row for g in gradients[method] for row in zip(g.steps, g.norms, strict=True))
            by_step = group(rows, lambda row: int(row[0]))
            pooled = [np.concatenate([norms for _, norms in found]) for found in by_step.values()]
            low, q1, median, q3, high = _log_norms(
                np.array([np.percentile(norms, [5, 25, 50, 75, 95]) for norms in pooled]).T
            )
            x = np.searchsorted(steps, list(by_step)) + (slot + 0.5) * width - 0.4
            look = {"facecolor": styles[method]["color"], "edgecolor": "black", "linewidth": 0.4}
            panel.vlines(x, low, high, color="black", linewidth=0.5, zorder=1)
            panel.bar(x, q3 - q1, 0.85 * width, q1, **look)
            panel.hlines(median, x - 0.42 * width, x + 0.42 * width, color="black", linewidth=1.2)
            entries.append((method.title, Patch(**look)))
        shown = range(len(steps) - 1, -1, -max(1, len(steps) // 5))
        panel.set_xticks(shown, [f"{steps[i]:,}" for i in shown])
        panel.set(xlabel="Training step", ylabel=NORM_LABEL)
        panel.use_sticky_edges = False
        panel.grid(False, axis="x")
        _decades(panel.yaxis)
        _legend(panel, entries)
    bottom, top = axes[0].get_ylim()
    if np.floor(top) - np.ceil(bottom) < 1:  # a scale needs two marks
        axes[0].set_ylim(np.floor(bottom), np.ceil(top))
    return figure


def _histograms(
    sets: list[list[Method]], gradients: dict[Method, list[Gradients]], styles: Styles
) -> Figure:
    figure, axes = _panels_for(sets)
    logs = {
        m: _log_norms(np.concatenate([g.final_norms for g in gs])) for m, gs in gradients.items()
    }
    every = np.concatenate(list(logs.values()))
    edges = np.linspace(np.floor(every.min() - 0.1), np.ceil(every.max() + 0.1), BINS + 1)
    left = np.floor(np.percentile(every, 0.5))  # a thin tail would take most of the axis
    for panel, methods in zip(axes, sets, strict=True):
        entries: list[tuple[str, Line2D]] = []
        for method in methods:
            robust = np.concatenate([g.robust for g in gradients[method]])
            for name, members, dashes in ("C1", robust, "-"), ("C2", ~robust, "--"):
                if members.any():
                    density = _smoothed(logs[method][members], edges)
                    colour = styles[method]["color"]
                    (line,) = panel.plot(
                        (edges[1:] + edges[:-1]) / 2, density, dashes, color=colour
                    )
                    entries.append((f"{method.title}, {name}", line))
        panel.set(xlabel=NORM_LABEL, ylabel="Density per decade", xlim=(left, edges[-1]))
        _decades(panel.xaxis)
        _legend(panel, entries)
    axes[0].set_ylim(bottom=0)
    return figure


def _smoothed(values: NDArray, edges: NDArray) -> NDArray:
    """A Gaussian kernel estimate with Scott's bandwidth, on bins so that its cost is linear."""
    density, _ = np.histogram(values, edges, density=True)
    bandwidth = values.std() * len(values) ** -0.2 / (edges[1] - edges[0])
    return gaussian_filter1d(density, max(bandwidth, 1))
