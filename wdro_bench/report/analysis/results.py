"""Every measurement as a flat row: `results.csv`, and the same as a DataFrame."""

import warnings
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING

from wdro_bench.records import SALT_PEPPER, Condition
from wdro_bench.report.analysis.loading import StoredRun, condition_order, read_runs, runs_folder
from wdro_bench.report.analysis.notes import version_notes
from wdro_bench.report.analysis.protocol import UNRECORDED
from wdro_bench.report.formats.table import Value

if TYPE_CHECKING:
    import pandas

LEADING_COLUMNS = ("dataset", "train_size", "method", "seed", "noise", "accuracy")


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

    runs = read_runs(runs_folder(folder))
    for note in version_notes(runs):
        warnings.warn(note, stacklevel=2)
    rows = result_rows(runs)
    return pandas.DataFrame(rows, columns=None if rows else list(LEADING_COLUMNS))
