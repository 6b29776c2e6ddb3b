"""Runs a sweep in a worker process per GPU or share of the CPU, and outlives their crashes."""

import contextlib
import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from wdro_bench.errors import DeviceFaultError, RunError, UserError
from wdro_bench.launch.devices import runs_at_once
from wdro_bench.launch.streak import Streak
from wdro_bench.runs.job import Job
from wdro_bench.terminal import outlive_terminal
from wdro_bench.training.events import Event, Listener
from wdro_bench.training.signals import Stop

KILLED = -9


def _work(device: str, slots: int, threads: int | None, pipe: Connection) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    def tell(event: Event | DeviceFaultError) -> None:
        with contextlib.suppress(ConnectionError):  # an orphan must still save its run
            pipe.send(event)

    outlive_terminal()  # the user's code may print
    with Stop() as stop:
        jobs = pipe.recv()
        threading.Thread(target=stop_with_parent, daemon=True).start()
        from wdro_bench.launch.worker import Worker

        gc.freeze()  # the collection after each run would otherwise go through all of torch
        try:
            Worker(jobs, device, slots, tell, stop, threads).run()
        except DeviceFaultError as fault:
            tell(fault)
            os._exit(1)  # freeing anything on the GPU would raise again
        except UserError as error:
            tell(Event("refused", "", str(error)))


@dataclass
class Child:
    process: BaseProcess
    device: str
    suspects: list[str]
    """Runs that were on this device when a worker died. It tries just these, one at a time."""
    active: set[str] = field(default_factory=set)
    started_a_run: bool = False
    refused: bool = False
    trying: str = ""
    """The route that it is preparing."""
    fault: DeviceFaultError | None = None


def _without(job: Job, routes: set[str]) -> Job:
    config = job.config
    if "compilation" in routes:
        config = config.model_copy(update={"compile": False})
    if "CUDA graphs" in routes:
        config = config.model_copy(update={"gpu": config.gpu.model_copy(update={"graphs": False})})
    return replace(job, config=config) if routes else job


class Supervisor:
    def __init__(
        self,
        jobs: Sequence[Job],
        devices: Sequence[str],
        tell: Listener,
        stop: Stop,
        threads: int | None = None,
    ) -> None:
        self.pending, self.devices = {job.id: job for job in jobs}, devices[: len(jobs)]
        self.tell, self.stop, self.threads = tell, stop, threads
        self.children: dict[Connection, Child] = {}
        self.order, self.streak = list(self.pending), Streak()
        self.broken: dict[str, set[str]] = {device: set() for device in devices}
        """The routes that ended a worker on each device."""
        self.error: Exception | None = None
        """What ends the whole sweep."""
        self.refusal = ""

    def run(self) -> None:
        try:
            for device in self.devices:
                self._spawn(device, [])
            while self.children and not self._ending:
                self._listen()
            self._terminate()
            while self.children:
                self._listen()
        finally:
            self._terminate()
        if self.error:
            raise self.error
        if self.pending and not self.stop.signals:
            if self.refusal:
                raise UserError(self.refusal)
            raise RunError("every worker died before it could start a run. See the errors above.")

    @property
    def _ending(self) -> bool:
        return bool(self.stop.signals or self.error)

    def _terminate(self) -> None:
        for child in self.children.values():
            child.process.terminate()

    def _spawn(self, device: str, suspects: list[str]) -> None:
        ids = suspects or self.streak.in_order(list(self.pending))
        jobs = [_without(self.pending[id], self.broken[device]) for id in ids]
        fair_share = -(-len(jobs) // len(self.devices))
        slots = 1 if suspects else min(fair_share, runs_at_once(jobs[0].config, device))
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        ours, theirs = context.Pipe()
        arguments = device, slots, self.threads, theirs
        process = context.Process(target=_work, args=arguments)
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
                if isinstance(event, DeviceFaultError):
                    child.fault = event
                elif event:
                    self._hear(child, event)
                else:
                    self._bury(self.children.pop(pipe))

    def _hear(self, child: Child, event: Event) -> None:
        if event.kind == "refused":
            child.refused, self.refusal = True, event.text
            if self.pending and len(self.devices) > 1:
                self.tell(Event("note", min(self.pending), f"Leaving out a GPU: {event.text}"))
            return
        if event.kind in ("trying", "failed", "stopped"):
            child.trying = event.text if event.kind == "trying" else ""
        if event.kind == "claimed":
            child.active.add(event.job)
            child.started_a_run = True
        if event.kind in ("done", "failed", "stopped"):
            child.active.discard(event.job)
        if event.kind in ("done", "failed"):
            self.pending.pop(event.job, None)
        self.tell(event)
        self.streak.hear(event)
        if event.kind == "failed" and self.streak.is_general(self.order, list(self.pending)):
            self.error = self.error or RunError(
                f"stopped with {len(self.pending)} runs left, as {len(self.streak.jobs)} in a row "
                f"failed alike: {event.text}\nThe same command goes on to the others."
            )

    def _bury(self, child: Child) -> None:
        child.process.join()
        if child.refused:
            return
        status = child.process.exitcode or 0
        unfinished = self.pending.keys() & (child.suspects or self.pending.keys())
        if status == 0 and unfinished and not self.error:
            self.stop.signals.append(signal.SIGTERM)  # only a signal makes a worker leave early
        if self._ending:
            return
        # Workers on one CPU share the memory that ran out, and each can take over any run.
        others = (o for o in self.children.values() if o.device == child.device and not o.suspects)
        if status == KILLED and any(others):
            for job in child.active:
                self.tell(Event("note", job, "Its worker was killed; going on with one fewer"))
            return
        if child.active:
            self._blame(child, status)
        suspects = [id for id in self.pending if id in child.active or id in child.suspects]
        if self.pending and not self._ending and (child.started_a_run or status == 0):
            self._spawn(child.device, suspects)

    def _blame(self, child: Child, status: int) -> None:
        """For a worker's death: the route that it was trying, its run, or nothing yet."""
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        hint = " The system may have run out of memory: lower batch_size." * (status == KILLED)
        cause = str(child.fault or f"its worker died ({how}).{hint}")
        alone, id = len(child.active) == 1, min(child.active)
        if alone and child.trying:
            self.broken[child.device].add(route := child.trying)
            self.tell(Event("note", id, f"Going on without {route}, which failed: {cause}"))
        # A GPU's fault may pass, so it counts only when it comes again.
        elif alone and (child.suspects or not child.fault) and id in self.pending:
            (job := self.pending[id]).folder.record_failure(getattr(child.fault, "details", cause))
            self._hear(child, Event("failed", id, cause, unforeseen=not job.earlier_failure))
        else:
            self.tell(Event("note", id, f"Trying again, alone, after: {cause}"))
