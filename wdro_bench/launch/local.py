"""Trains jobs on this machine, showing their progress."""

import contextlib
from collections.abc import Sequence

from wdro_bench.errors import DeviceFaultError
from wdro_bench.launch.cores import share_cores
from wdro_bench.launch.devices import choose_devices
from wdro_bench.launch.preflight import check_jobs
from wdro_bench.launch.progress import Progress
from wdro_bench.launch.supervisor import Supervisor
from wdro_bench.records import Result
from wdro_bench.runs.job import Job
from wdro_bench.runs.status import status_of
from wdro_bench.training.events import Event
from wdro_bench.training.signals import CLOSED_PIPE, Stop


def run_here(
    jobs: Sequence[Job], device: str, *, isolated: bool, finished: int = 0
) -> tuple[dict[str, str], list[int]]:
    """The failures by run, and the signals that stopped the work.

    `isolated` trains in worker processes, for each GPU or share of the CPU; otherwise in this one.
    """
    devices, threads = choose_devices(device, jobs[0].config.gpu.devices), None
    shapes = check_jobs(jobs)
    records = {job.id: status_of(job.folder).record for job in jobs}
    if devices == ["cpu"]:
        begun = (r for r in records.values() if r and r.step and not isinstance(r, Result))
        started = [record.execution.threads for record in begun]
        workers, threads = share_cores(jobs, started, shapes, len(jobs) if isolated else 1)
        devices *= workers
    devices = devices if isolated else devices[:1]
    steps = {id: record.step if record else 0 for id, record in records.items()}
    progress = Progress(jobs, steps, finished, len(devices))

    def show(event: Event) -> None:
        try:
            progress(event)
        except BrokenPipeError:  # as with `| head`: save and stop
            stop.signals.append(CLOSED_PIPE)

    with Stop() as stop, contextlib.closing(progress):
        if not isolated:
            from wdro_bench.launch.worker import Worker

            try:
                Worker(jobs, devices[0], 1, show, stop, threads).run()
            except DeviceFaultError as fault:
                print(f"Trying again in a new process, after: {fault}")
                isolated = True
        if isolated:
            Supervisor(jobs, devices, show, stop, threads).run()
    return progress.failures, stop.signals
