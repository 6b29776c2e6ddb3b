"""Trains jobs on this machine, showing their progress."""

import signal
from collections.abc import Sequence

from wdro_bench.cli.progress import Progress
from wdro_bench.runs.devices import choose_devices
from wdro_bench.runs.events import Event
from wdro_bench.runs.plan import Job
from wdro_bench.runs.preflight import check_jobs
from wdro_bench.runs.signals import Stop
from wdro_bench.runs.supervisor import Supervisor
from wdro_bench.runs.survey import survey


def run_here(
    jobs: Sequence[Job], command: str, device: str, *, isolated: bool, finished: int = 0
) -> tuple[dict[str, str], list[int]]:
    """The failures by run, and the signals that stopped the work.

    `isolated` trains in worker processes, one for each GPU; otherwise in this process.
    """
    devices = choose_devices(device, jobs[0].config.gpu.devices)
    check_jobs(jobs)
    steps = {job.id: survey(job.folder).step for job in jobs}
    progress = Progress(jobs, steps, finished, len(devices) if isolated else 1)

    def show(event: Event) -> None:
        try:
            progress(event)
        except BrokenPipeError:  # as with `| head`: save and stop
            stop.signals.append(signal.SIGPIPE)

    with Stop() as stop:
        try:
            if isolated:
                Supervisor(jobs, devices, command, show, stop).run()
            else:
                from wdro_bench.runs.worker import Worker

                Worker(jobs, devices[0], 1, command, show, stop).run()
        finally:
            progress.close()
    return progress.failures, stop.signals
