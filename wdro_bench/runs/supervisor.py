"""Runs a sweep in one worker process per device, and carries on when one of them crashes."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from wdro_bench.errors import RunError
from wdro_bench.runs.devices import runs_at_once
from wdro_bench.runs.events import Event, Listener
from wdro_bench.runs.plan import Job
from wdro_bench.runs.signals import Stop
from wdro_bench.terminal import outlive_terminal


def _work(device: str, slots: int, command: str, pipe: Connection) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    def tell(event: Event) -> None:
        with contextlib.suppress(ConnectionError):  # an orphan must still save its run
            pipe.send(event)

    outlive_terminal()  # the user's code may print
    with Stop() as stop:
        jobs = pipe.recv()
        threading.Thread(target=stop_with_parent, daemon=True).start()
        from wdro_bench.runs.worker import Worker

        gc.freeze()  # the collection after each run would otherwise go through all of torch
        Worker(jobs, device, slots, command, tell, stop).run()


@dataclass
class Child:
    process: BaseProcess
    device: str
    suspects: list[str]
    """Runs that were on this device when a worker died. It tries just these, one at a time."""
    active: set[str] = field(default_factory=set)
    started_a_run: bool = False


class Supervisor:
    def __init__(
        self, jobs: Sequence[Job], devices: Sequence[str], command: str, tell: Listener, stop: Stop
    ) -> None:
        self.pending, self.devices = {job.id: job for job in jobs}, devices[: len(jobs)]
        self.command, self.tell, self.stop = command, tell, stop
        self.children: dict[Connection, Child] = {}

    def run(self) -> None:
        try:
            for device in self.devices:
                self._spawn(device, [])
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

    def _spawn(self, device: str, suspects: list[str]) -> None:
        jobs = [self.pending[id] for id in suspects or self.pending]
        fair_share = -(-len(jobs) // len(self.devices))
        slots = 1 if suspects else min(fair_share, runs_at_once(jobs[0].config, device))
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(device, slots, self.command, theirs))
        process.start()
        theirs.close()
        self.children[ours] = Child(process, device, suspects)
        # Not among `args`: start() hangs if the child dies before it has read a long list.
        with contextlib.suppress(ConnectionError):
            ours.send(jobs)

    def _listen(self) -> None:
        ready = wait(list(self.children), timeout=0.2)
        for pipe, child in list(self.children.items()):
            # A dead worker's compiler processes can keep its pipe open.
            if pipe in ready or not child.process.is_alive():
                try:
                    event = pipe.recv() if pipe.poll() else None
                except (EOFError, OSError):
                    event = None
                if event:
                    self._hear(child, event)
                else:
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
        if status == 0 and self.pending.keys() & (child.suspects or self.pending.keys()):
            self.stop.signals.append(signal.SIGTERM)  # only a signal makes a worker leave early
        if self.stop.signals:
            return
        if len(child.active) == 1 and (job := self.pending.get(min(child.active))):
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            hint = " The system may have run out of memory." if status == -9 else ""
            cause = f"its worker died ({how}).{hint}"
            job.folder.record_failure(cause + "\n")
            self._hear(child, Event("failed", job.id, cause))
        suspects = [id for id in self.pending if id in child.active or id in child.suspects]
        if self.pending and (child.started_a_run or status == 0):
            self._spawn(child.device, suspects)
