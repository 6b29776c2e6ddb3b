"""What the report must allow for in runs that were started in format 1."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wdro_bench.records import SOURCE_DIGEST, Run
from wdro_bench.report.analysis.protocol import has_own_data
from wdro_bench.report.analysis.wording import count
from wdro_bench.runs.behaviour import WRONGLY
from wdro_bench.runs.estimate import work_per_step

REPEAT = "Repeating their command trains such runs anew."
ESTIMATED_TIMES = (
    "Times are estimates for runs in format 1 that shared a GPU: their measured total, divided in "
    "proportion to each run's passes through the network. "
)


def probed_in_order(record: Run) -> bool:
    """Format 1 probed the first test images, which in the user's data may be of one class."""
    return record.format == 1 and has_own_data(record)


def split_equally(record: Run) -> bool:
    """Format 1 gave the runs on one GPU equal shares of its time, whatever their steps cost."""
    gpu, how = record.config.get("gpu", {}), record.execution
    swept = {"sweep", "-m", "--multirun"} & set(record.command.split())
    shared = swept and gpu.get("runs_per_gpu") != 1 and gpu.get("graphs") and how.engine == "fast"
    return bool(record.format == 1 and how.device.startswith("cuda") and shared)


def train_seconds(records: Sequence[Run]) -> list[float]:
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


def notes(records: Sequence[Run]) -> Iterator[str]:
    old = [record for record in records if record.format == 1]
    if wrong := sum(WRONGLY in record.behaviour.values() for record in old):
        yield f"Format 1 trained the model of {count(wrong, 'run')} wrongly. {REPEAT}"
    if unseen := sum("model" + SOURCE_DIGEST in r.settings and not r.behaviour for r in old):
        yield (
            f"Not yet checked: {count(unseen, 'run')} of a model of your own in format 1, which "
            f"trained some kinds of model wrongly. {REPEAT}"
        )
