"""The runs under a folder, each once, and their measurements as flat rows."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from wdro_bench.errors import RunError, UserError
from wdro_bench.files import user_path
from wdro_bench.records import SALT_PEPPER, Condition, Measurement, Result, Run
from wdro_bench.report.paper import UNRECORDED
from wdro_bench.report.table import Value
from wdro_bench.report.versions import version_notes
from wdro_bench.runs.folder import RunFolder, find_runs

if TYPE_CHECKING:
    import pandas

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

    @property
    def finished(self) -> bool:
        return isinstance(self.record, Result)

    @property
    def seed(self) -> int:
        return int(self.record.settings["seed"])


def read_runs(root: Path) -> list[StoredRun]:
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name the one that holds your runs.")
    copies = defaultdict(list)
    for folder in find_runs(root):
        if record := folder.read():
            if lacking := ", ".join(k for k in REQUIRED_SETTINGS if k not in record.settings):
                raise RunError(f"the record in {folder.path} is damaged: it lacks {lacking}.")
            copies[frozenset(record.settings.items())].append((folder, record))
    if not copies:
        raise UserError(f"no runs under {root}. Make some: wdro-bench sweep experiment=smoke")
    return [_merge(root, found) for found in copies.values()]


def _merge(root: Path, copies: list[tuple[RunFolder, Run]]) -> StoredRun:
    """The copy that got furthest, with what its equals have measured besides."""
    copies.sort(key=lambda copy: (not isinstance(copy[1], Result), -copy[1].step))
    measurements: dict[Condition, Measurement] = {}
    for _, record in copies:
        listed = record.measurements if isinstance(record, Result) else []
        found = {_canonical(m.condition): m for m in listed}
        # A copy that disagrees was trained apart: its numbers belong to other weights.
        if all(found[c].accuracy == m.accuracy for c, m in measurements.items() if c in found):
            measurements = found | measurements
    place, *others = (folder.path.relative_to(root).as_posix() for folder, _ in copies)
    return StoredRun(copies[0][0], place, copies[0][1], measurements, tuple(others))


def _canonical(condition: Condition) -> Condition:
    """Level 0 of any shift is the clean set."""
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
    for note in version_notes(run.record for run in runs):
        warnings.warn(note, stacklevel=2)
    rows = result_rows(runs)
    return pandas.DataFrame(rows, columns=None if rows else list(LEADING_COLUMNS))
