"""Where each run stands."""

from typing import Literal, NamedTuple

from wdro_bench.errors import RunError
from wdro_bench.records import Result, Run
from wdro_bench.runs.folder import RunFolder
from wdro_bench.runs.locks import is_running

State = Literal["finished", "running", "stopped", "failed", "damaged", "not started"]


class Status(NamedTuple):
    state: State
    record: Run | None = None
    cause: str = ""

    @property
    def step(self) -> int:
        return self.record.step if self.record else 0


def status_of(folder: RunFolder) -> Status:
    try:
        record = folder.read()
    except RunError as error:
        return Status("damaged", cause=str(error))
    if isinstance(record, Result):
        return Status("finished", record)
    if is_running(folder):
        return Status("running", record)
    if failure := folder.failure():
        return Status("failed", record, failure.cause)
    return Status("stopped" if record else "not started", record)
