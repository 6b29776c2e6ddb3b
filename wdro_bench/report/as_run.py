"""Records as their runs really went, which is not always what was typed or first written down."""

from collections import defaultdict
from collections.abc import Sequence

from wdro_bench.data.dataset import NAMES
from wdro_bench.errors import letters
from wdro_bench.records import Run
from wdro_bench.runs.behaviour import REVISION, Revision
from wdro_bench.runs.estimate import work_per_step


def has_own_data(record: Run) -> bool:
    return record.config.get("dataset", {}).get("name") == "own"


def split_equally(record: Run) -> bool:
    """Format 1 gave the runs on one GPU equal shares of its time, whatever their steps cost."""
    gpu, how = record.config.get("gpu", {}), record.execution
    swept = {"sweep", "-m", "--multirun"} & set(record.command.split())
    shared = swept and gpu.get("runs_per_gpu") != 1 and gpu.get("graphs") and how.engine == "fast"
    return bool(record.format == 1 and how.device.startswith("cuda") and shared)


def as_run(records: Sequence[Run], revisions: Sequence[Revision]) -> list[Run]:
    names, found = _data_names(records), []
    for record, revision, seconds in zip(records, revisions, _seconds(records), strict=True):
        settings = {key: value for key, value in record.settings.items() if key != REVISION}
        settings |= revision.settings
        if has_own_data(record):
            settings["dataset"] = names[record.data.fingerprint]
        if (settings.get("engine"), record.execution.engine) == ("fast", "reference"):
            settings |= {"engine": "reference", "precision": "fp32"}
        found.append(record.model_copy(update={"settings": settings, "train_seconds": seconds}))
    return found


def _data_names(records: Sequence[Run]) -> dict[str, str]:
    """One name for each of the user's data sets, and none that passes for a built-in one."""
    own = sorted({(r.data.name, r.data.fingerprint) for r in records if has_own_data(r)})
    return {key: name + " (own)" * (letters(name) in NAMES) for name, key in reversed(own)}


def _seconds(records: Sequence[Run]) -> list[float]:
    """Where a command's time was split equally, it is split again by each run's arithmetic."""
    seconds = [record.train_seconds for record in records]
    commands: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for index, record in enumerate(records):
        if record.step and split_equally(record):
            work = work_per_step(record.settings) * record.step
            commands[record.command, record.execution.hardware][index] = work
    for works in commands.values():
        rate = sum(seconds[index] for index in works) / sum(works.values())
        for index, work in works.items():
            seconds[index] = round(rate * work, 3)
    return seconds
