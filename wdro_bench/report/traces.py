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
from wdro_bench.report.results import StoredRun
from wdro_bench.report.study import Method, Setup

QUARTILES = {"lower quartile": 25, "median": 50, "upper quartile": 75}


class Gradients(NamedTuple):
    """The arrays of `gradients.npz`."""

    steps: NDArray
    norms: NDArray
    final_norms: NDArray
    robust: NDArray


def read_gradients(setup: Setup) -> dict[Method, dict[int, Gradients]]:
    """By method and seed, for the finished runs that have them."""
    found = {
        method: {run.seed: _gradients(run) for run in runs if _has_gradients(run)}
        for method, runs in setup.runs.items()
    }
    return {method: by_seed for method, by_seed in found.items() if by_seed}


def final_percentile(by_seed: dict[int, Gradients], percent: float) -> dict[int, float]:
    return {seed: float(np.percentile(g.final_norms, percent)) for seed, g in by_seed.items()}


def gradient_setup(setups: Iterable[Setup]) -> Setup | None:
    """The one to study gradients in: the paper's if it is there, else the best covered."""

    def preference(setup: Setup) -> tuple[bool, bool, int, int]:
        covered = [sum(map(_has_gradients, runs)) for runs in setup.runs.values()]
        return (
            paper.GRADIENT_STUDY.items() <= setup.settings.items(),
            setup.follows_paper,
            sum(map(bool, covered)),
            sum(covered),
        )

    candidates = (setup for setup in setups if any(map(_has_gradients, setup.all_runs)))
    return max(candidates, key=preference, default=None)


def _has_gradients(run: StoredRun) -> bool:
    return run.finished and run.folder.gradients.is_file()


def _gradients(run: StoredRun) -> Gradients:
    path = run.folder.gradients
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            steps, norms, final_norms, robust = (arrays[name] for name in Gradients._fields)
        if norms.shape[:-1] != steps.shape or final_norms.shape != robust.shape:
            raise ValueError("its arrays do not fit together")
        if not all(array.size and np.isfinite(array).all() for array in (norms, final_norms)):
            raise ValueError("its norms are missing or not finite")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise RunError(f"{path} is damaged ({error}). Restore it or delete it.") from error
    return Gradients(steps, norms.astype(float), final_norms.astype(float), robust.astype(bool))


def learning_curve(run: StoredRun) -> dict[int, float]:
    """The clean accuracy in `metrics.csv` by step, where it was measured."""
    path = run.folder.metrics
    if not path.is_file():
        return {}
    try:
        with path.open(newline="", encoding="utf-8") as file:
            rows = csv.DictReader(file)
            return {int(row["step"]): float(row["accuracy"]) for row in rows if row.get("accuracy")}
    except (ValueError, KeyError, csv.Error) as error:
        raise RunError(f"{path} is damaged ({error}). Restore it or delete it.") from error
