"""What a run recorded on its way: the learning curve and the gradient norms."""

import csv
import zipfile
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wdro_bench.errors import RunError
from wdro_bench.report import paper
from wdro_bench.report.as_run import has_own_data
from wdro_bench.report.results import StoredRun
from wdro_bench.report.study import Method, Setup

QUARTILES = {"lower quartile": 25, "median": 50, "upper quartile": 75}


class Measure(NamedTuple):
    """A way to take the gradient norms."""

    name: str
    prefix: str
    """Of its arrays in `gradients.npz`."""
    meaning: str


TRAINING = Measure(
    "training",
    "training_",
    "the authors' measure, a training step without its update: raw weights, batch statistics, "
    "the training loss, and mixed images for the mixup methods",
)
EVALUATED = Measure("evaluated", "", "the evaluated model on the unchanged test images")
MEASURES = TRAINING, EVALUATED


class Gradients(NamedTuple):
    """The arrays of `gradients.npz`, for one measure."""

    steps: NDArray
    norms: NDArray
    final_norms: NDArray
    robust: NDArray


def read_gradients(setup: Setup, measure: Measure) -> dict[Method, dict[int, Gradients]]:
    """By method and seed, for the finished runs that have them."""
    found = {
        method: {r.seed: g for r in runs if _has_gradients(r) and (g := _gradients(r, measure))}
        for method, runs in setup.runs.items()
    }
    return {method: by_seed for method, by_seed in found.items() if by_seed}


def final_percentile(by_seed: dict[int, Gradients], percent: float) -> dict[int, float]:
    return {seed: float(np.percentile(g.final_norms, percent)) for seed, g in by_seed.items()}


def percentiles(by_seed: dict[int, Gradients], percent: float) -> dict[int, dict[int, float]]:
    """By step and seed."""
    found: dict[int, dict[int, float]] = {}
    for seed, gradients in by_seed.items():
        for step, norms in zip(gradients.steps, gradients.norms, strict=True):
            found.setdefault(int(step), {})[seed] = float(np.percentile(norms, percent))
    return found


def gradient_setup(setups: Iterable[Setup]) -> Setup | None:
    """The one to study gradients in: the paper's if it is there, else the best covered."""

    def preference(setup: Setup) -> tuple[bool, bool, bool, int, int]:
        covered = [sum(map(_has_gradients, runs)) for runs in setup.runs.values()]
        return (
            paper.GRADIENT_STUDY.items() <= setup.settings.items(),
            setup.follows_paper,
            any(run.record.format > 1 for run in setup.all_runs),
            sum(map(bool, covered)),
            sum(covered),
        )

    candidates = (setup for setup in setups if any(map(_has_gradients, setup.all_runs)))
    return max(candidates, key=preference, default=None)


def _has_gradients(run: StoredRun) -> bool:
    return run.finished and run.folder.gradients.is_file()


def _probed_in_order(run: StoredRun) -> bool:
    """Format 1 probed the first test images, which in the user's data may be of one class."""
    return run.record.format == 1 and has_own_data(run.record)


def _gradients(run: StoredRun, measure: Measure) -> Gradients | None:
    path = run.folder.gradients
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            if measure is TRAINING and "training_steps" not in arrays:
                return None
            steps, norms, final_norms = (arrays[measure.prefix + n] for n in Gradients._fields[:3])
            robust = arrays["robust"]
        if norms.shape[:-1] != steps.shape or final_norms.shape != robust.shape:
            raise ValueError("its arrays do not fit together")
        if not all(array.size and np.isfinite(array).all() for array in (norms, final_norms)):
            raise ValueError("its norms are missing or not finite")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RunError(f"{path} is damaged ({error}). Restore it or delete it.") from error
    if _probed_in_order(run) and norms.shape[1] < len(final_norms):
        steps, norms = steps[-1:], final_norms[None]
    return Gradients(steps, norms.astype(float), final_norms.astype(float), robust.astype(bool))


def learning_curve(run: StoredRun) -> dict[int, float]:
    """The clean accuracy in `metrics.csv` by step, where it was measured."""
    path = run.folder.metrics
    if not path.is_file():
        return {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
            if _probed_in_order(run):
                rows = [r for r in rows if r["test_images"] == str(run.record.data.test_images)]
            return {int(row["step"]): float(row["accuracy"]) for row in rows if row.get("accuracy")}
    except (ValueError, KeyError, csv.Error) as error:
        raise RunError(f"{path} is damaged ({error}). Restore it or delete it.") from error
