"""Where each run stands."""

from typing import Literal, NamedTuple

from wdro_bench.errors import RunError
from wdro_bench.records import Result, Run
from wdro_bench.runs.folder import RunFolder
from wdro_bench.runs.locks import is_running

State = Literal["finished", "running", "stopped", "failed", "damaged", "not started"]


class Standing(NamedTuple):
    state: State
    record: Run | None = None
    cause: str = ""

    @property
    def step(self) -> int:
        return self.record.step if self.record else 0


def survey(folder: RunFolder) -> Standing:
    try:
        record = folder.read()
    except RunError as error:
        return Standing("damaged", cause=str(error))
    if isinstance(record, Result):
        return Standing("finished", record)
    if is_running(folder):
        return Standing("running", record)
    if failure := folder.failure():
        return Standing("failed", record, failure.cause)
    return Standing("stopped" if record else "not started", record)
