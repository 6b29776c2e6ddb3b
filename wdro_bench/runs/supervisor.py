"""Runs a sweep in one worker process per device, and carries on when one of them crashes."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from wdro_bench.config.schema import RunConfig
from wdro_bench.errors import RunError
from wdro_bench.runs.events import Event, Listener
from wdro_bench.runs.plan import Job
from wdro_bench.runs.signals import Stop

RUNS_PER_GPU = 4


def runs_at_once(config: RunConfig, device: str) -> int:
    """How many runs share a device. One small network cannot fill a GPU."""
    if device == "cpu":
        return 1
    # Without a graph the host is the bottleneck, and sharing gains nothing.
    graphed = config.gpu.graphs and config.engine == "fast" and not config.has_own_code
    return config.gpu.runs_per_gpu or (RUNS_PER_GPU if graphed else 1)


def _work(jobs: list[Job], device: str, slots: int, command: str, pipe: Connection) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    def tell(event: Event) -> None:
        with contextlib.suppress(BrokenPipeError):  # an orphan must still save its run
            pipe.send(event)

    with Stop() as stop:
        threading.Thread(target=stop_with_parent, daemon=True).start()
        from wdro_bench.runs.worker import Worker

        Worker(jobs, device, slots, command, tell, stop).run()


@dataclass
class Child:
    process: BaseProcess
    device: str
    slots: int
    active: set[str] = field(default_factory=set)
    started_a_run: bool = False


class Supervisor:
    def __init__(self, jobs: Sequence[Job], command: str, tell: Listener, stop: Stop) -> None:
        self.pending = {job.id: job for job in jobs}
        self.command, self.tell, self.stop = command, tell, stop
        self.children: dict[Connection, Child] = {}

    def run(self, devices: Sequence[str]) -> None:
        jobs = list(self.pending.values())
        try:
            for device in devices[: len(jobs)]:
                fair_share = -(-len(jobs) // len(devices))
                self._spawn(device, min(fair_share, runs_at_once(jobs[0].config, device)))
            while self.children and not self.stop.signals:
                self._listen()
            self._terminate()
            while self.children:
                self._listen()
        finally:
            self._terminate()
        if self.pending and not self.stop.signals:
            raise RunError("every worker died before it could start a run. See the errors above.")

    def _terminate(self) -> None:
        for child in self.children.values():
            child.process.terminate()

    def _spawn(self, device: str, slots: int) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe(duplex=False)
        arguments = list(self.pending.values()), device, slots, self.command, theirs
        process = context.Process(target=_work, args=arguments)
        process.start()
        theirs.close()
        self.children[ours] = Child(process, device, slots)

    def _listen(self) -> None:
        ready = wait(list(self.children), timeout=0.2)
        for pipe, child in list(self.children.items()):
            # A dead worker's compiler processes can keep its pipe open.
            if pipe in ready or not child.process.is_alive():
                try:
                    if not pipe.poll():
                        raise EOFError
                    self._hear(child, pipe.recv())
                except EOFError:
                    self._bury(self.children.pop(pipe))

    def _hear(self, child: Child, event: Event) -> None:
        if event.kind == "claimed":
            child.active.add(event.job)
            child.started_a_run = True
        if event.kind in ("done", "failed", "stopped"):
            child.active.discard(event.job)
        if event.kind in ("done", "failed"):
            self.pending.pop(event.job, None)
        self.tell(event)

    def _bury(self, child: Child) -> None:
        child.process.join()
        status = child.process.exitcode or 0
        if self.stop.signals:
            return
        if status == 0:
            if child.active or (self.pending and not self.children):
                self.stop.signals.append(signal.SIGTERM)  # only a signal makes a worker leave early
            return
        slots = child.slots
        if len(child.active) > 1:
            slots = 1  # resume them one at a time, so that only the culprit fails
        elif job := self.pending.get(next(iter(child.active), "")):
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = " The system may have run out of memory." if status == -9 else ""
            cause = f"its worker died ({how}).{hint}"
            job.folder.record_failure(cause + "\n")
            self._hear(child, Event("failed", job.id, cause))
        if self.pending and child.started_a_run:
            self._spawn(child.device, slots)
