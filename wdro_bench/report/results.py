"""The runs under a folder, each once, and their measurements as flat rows."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from wdro_bench.errors import RunError, UserError
from wdro_bench.files import user_path
from wdro_bench.records import SALT_PEPPER, Condition, Measurement, Result, Run
from wdro_bench.report.as_run import as_run
from wdro_bench.report.paper import UNRECORDED
from wdro_bench.report.table import Value
from wdro_bench.report.versions import version_notes
from wdro_bench.runs.behaviour import revisions
from wdro_bench.runs.folder import RunFolder, find_runs

if TYPE_CHECKING:
    import pandas

SUPERSEDED = "_superseded"
"""Ends the name of a shift as an older release measured it."""
REQUIRED_SETTINGS = ("dataset", "train_size", "method", "seed", "steps")
LEADING_COLUMNS = ("dataset", "train_size", "method", "seed", "noise", "accuracy")


@dataclass(frozen=True, eq=False)
class StoredRun:
    folder: RunFolder
    place: str
    """The folder, relative to the one that was searched."""
    record: Run
    measurements: dict[Condition, Measurement]
    """Empty until the run has finished."""
    copies: tuple[str, ...] = ()
    """Other places that hold the same run."""
    changes: tuple[str, ...] = ()
    """The parts whose behaviour gives it a revision number."""

    @property
    def finished(self) -> bool:
        return isinstance(self.record, Result)

    @cached_property
    def diverged(self) -> bool:
        return self.record.diverged

    @property
    def seed(self) -> int:
        return int(self.record.settings["seed"])


def read_runs(root: Path) -> list[StoredRun]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name the one that holds your runs.")
    folders, records = [], []
    for folder in find_runs(root):
        if record := folder.read():
            if lacking := ", ".join(k for k in REQUIRED_SETTINGS if k not in record.settings):
                raise RunError(f"the record in {folder.path} is damaged: it lacks {lacking}.")
            folders.append(folder)
            records.append(record)
    if not records:
        raise UserError(f"no runs under {root}. Make some: wdro-bench sweep experiment=smoke")
    copies, revised = defaultdict(list), revisions(records)
    for folder, record, revision in zip(folders, as_run(records, revised), revised, strict=True):
        listed = record.measurements if isinstance(record, Result) else []
        place, measurements = (
            folder.path.relative_to(root).as_posix(),
            {_canonical(m): m for m in listed},
        )
        run = StoredRun(folder, place, record, measurements, changes=revision.changes)
        copies[frozenset(record.settings.items())].append(run)
    return list(map(_merge, copies.values()))


def _merge(copies: list[StoredRun]) -> StoredRun:
    """The copy that got furthest, with what its equals have measured besides."""
    first, *others = sorted(copies, key=lambda copy: (not copy.finished, -copy.record.step))
    measurements = first.measurements
    for found in (other.measurements for other in others):
        # A copy that disagrees was trained apart: its numbers belong to other weights.
        if all(found[c].accuracy == m.accuracy for c, m in measurements.items() if c in found):
            measurements = found | measurements
    return replace(first, measurements=measurements, copies=tuple(o.place for o in others))


def _canonical(measurement: Measurement) -> Condition:
    """Level 0 of any shift is the clean set."""
    condition = measurement.condition
    if measurement.superseded:
        return condition.model_copy(update={"shift": condition.shift + SUPERSEDED})
    return condition if condition.level else Condition(level=0, split=condition.split)


def condition_order(condition: Condition) -> tuple[str, bool, str, bool, int, float]:
    seed = condition.noise_seed
    shift = condition.shift
    return (
        condition.split,
        shift != SALT_PEPPER,
        shift,
        seed is not None,
        seed or 0,
        condition.level,
    )


def condition_fields(condition: Condition) -> dict[str, Value]:
    """`noise` is empty for other shifts and for validation, so selecting on it mixes nothing."""
    noise = condition.level if (condition.shift, condition.split) == (SALT_PEPPER, "test") else None
    return {"noise": noise, **condition.model_dump()}


def result_rows(runs: Sequence[StoredRun]) -> list[dict[str, Value]]:
    """A row per finished run and test condition."""
    # Not left empty, or pandas would drop the paper's runs from a `groupby("recipe")`.
    defaults = {k: v for k, v in UNRECORDED.items() if any(k in r.record.settings for r in runs)}
    return [
        {
            **dict.fromkeys(LEADING_COLUMNS),
            **condition_fields(condition),
            "accuracy": run.measurements[condition].accuracy,
            "loss": run.measurements[condition].loss,
            **defaults | run.record.settings,
            "train_seconds": run.record.train_seconds,
            "id": run.record.id,
            "folder": run.place,
        }
        for run in runs
        for condition in sorted(run.measurements, key=condition_order)
    ]


def load_results(folder: str | PathLike[str] = "runs") -> "pandas.DataFrame":
    """The rows of the report's `results.csv`: one per finished run and test condition."""
    import pandas

    runs = read_runs(user_path(folder))
    for note in version_notes(runs):
        warnings.warn(note, stacklevel=2)
    rows = result_rows(runs)
    return pandas.DataFrame(rows, columns=None if rows else list(LEADING_COLUMNS))
