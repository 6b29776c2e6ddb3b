"""One run in the hands of one worker: trains it, measures it and saves it, each when it is due."""

import contextlib
import statistics
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from wdro_bench.data import Dataset
from wdro_bench.evaluation.conditions import Outcome, measure
from wdro_bench.hardware import wait_for
from wdro_bench.launch.plan import Job
from wdro_bench.records import CLEAN, Condition, Execution
from wdro_bench.runs import metrics
from wdro_bench.runs.checkpoint import load_checkpoint
from wdro_bench.runs.journal import Journal
from wdro_bench.runs.network import fixed_outputs
from wdro_bench.training.events import Event, Listener
from wdro_bench.training.probe import evaluator_of, probe, probe_order, probed_images
from wdro_bench.training.signals import Stop
from wdro_bench.training.trainer import Trainer

FIGURE_3_NOISE = 0.01
STEPS_TIMED_ALONE = 15
STEPS_BEFORE_ESTIMATE = {"cpu": 5, "cuda": 100}


class Session:
    """The caller holds the run's lock."""

    def __init__(
        self,
        job: Job,
        data: Dataset,
        device: torch.device,
        command: str,
        tell: Listener,
        stop: Stop,
        threads: int | None = None,
    ) -> None:
        self.job, self.data, self.tell, self.stop = job, data, tell, stop
        config, folder = job.config, job.folder
        job.check_unchanged(data)
        saved = load_checkpoint(folder, job.id) if folder.checkpoint.exists() else None
        first = Execution.model_validate(saved["first_execution"]) if saved else None
        self.trainer = Trainer(config, data, device, first, threads=threads)
        if saved:
            self.trainer.load_state_dict(saved)
            self._say(f"Resuming at step {self.step}")
        elif (lost := folder.read()) and lost.step:
            self._say(f"Starting again: the checkpoint of step {lost.step} is gone")
        self.journal = Journal(job, self.trainer.execution, command, saved)
        self.log_steps = metrics.evenly_spaced(config.total_steps, metrics.LOG_POINTS)
        self.probe_steps = metrics.evenly_spaced(config.total_steps, metrics.PROBE_POINTS)
        self.probe_steps.remove(config.total_steps)  # the final test stands in for it
        self._order, self._probed = probe_order(config, data), probed_images(config)
        self._shape = data.train_images.shape[1:]
        self._alone: list[float] = []
        self.step_cost = 1e-9
        """Seconds for a step with the device to itself; next to nothing until one is timed."""
        if self.step < config.last_step:
            self._announce()
            self.trainer.accelerate(self._say, lambda way: tell(Event("trying", job.id, way or "")))
        self.first_execution = first or self.trainer.execution
        self._start = self.step, self.journal.train_seconds
        self._saved_at, self._saved_step = time.monotonic(), self.step

    @property
    def step(self) -> int:
        return self.trainer.steps_done

    def _say(self, text: str) -> None:
        self.tell(Event("note", self.job.id, text, self.step))

    def _announce(self) -> None:
        how = self.trainer.execution
        where = f"{how.hardware}, {how.threads} threads" if how.device == "cpu" else how.hardware
        compiling = ", compiling first (up to a few minutes, once)" if how.compiled else ""
        self._say(f"Training on {how.device} ({where}): {how.engine}, {how.precision}{compiling}")
        if how.engine != self.job.config.engine:
            self._say("This model runs on engine=reference: it is not built from the fast layers")

    def advance(self, sharing: Sequence["Session"]) -> bool:
        """Do the next piece of work, and say whether the job is now done.

        What is due follows from the saved state alone, so a stop at any point resumes exactly.
        `sharing` holds the runs on this device, this one among them.
        """
        config = self.job.config
        if self.step in self.probe_steps and self.step not in self.journal.probes:
            self._probe()
        elif self.step >= config.last_step:
            self._conclude()
            return True
        else:
            self._train(sharing)
        due = time.monotonic() - self._saved_at >= config.checkpoint_seconds
        if due or self.step == config.last_step:
            with _charged_to(sharing):
                self.journal.unlogged += self.trainer.read_log()
            self.save()
        return False

    def _train(self, sharing: Sequence["Session"]) -> None:
        journal, kind = self.journal, self.trainer.device.type
        timed = len(self._alone) < STEPS_TIMED_ALONE
        if timed:
            with _charged_to(sharing):
                wait_for(self.trainer.device)
        with _charged_to([self] if timed else sharing):
            began = time.perf_counter()
            self.trainer.step()
            if timed:
                wait_for(self.trainer.device)
                self._alone.append(time.perf_counter() - began)
                self.step_cost = statistics.median(self._alone)
            logging, steps = self.step in self.log_steps, self.step - self._start[0]
            # Reading the log waits for the device, which costs a CPU nothing.
            reading = logging or kind == "cpu" or steps == STEPS_BEFORE_ESTIMATE[kind]
            if reading:
                journal.unlogged += self.trainer.read_log()
        if logging:
            journal.log_training(self.step)
        if reading and steps >= STEPS_BEFORE_ESTIMATE[kind]:
            loss = journal.rows[-1].get("loss") if journal.rows else None
            pace = (journal.train_seconds - self._start[1]) / steps
            text = "" if loss is None else f"loss {loss:.3f}"
            share = self.step_cost / sum(session.step_cost for session in sharing)
            self.tell(Event("progress", self.job.id, text, self.step, pace, share))

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        started = time.perf_counter()
        with self.stop.at_once():
            yield
        self.journal.measure_seconds += time.perf_counter() - started

    def _probe(self) -> None:
        with self._measuring():
            _, scores, training = probe(self.trainer, self._order[: self._probed])
        self.journal.log_probe(self.step, scores, training)

    def _conclude(self) -> None:
        """Measure on the whole test set, at the run's end or at `stop_after`."""
        job, journal, finished = self.job, self.journal, self.step == self.job.config.total_steps
        figure = Condition(level=FIGURE_3_NOISE, noise_seed=job.config.noise_seed)
        kept = [m for m in journal.measurements_at(self.step) if m.condition not in job.conditions]
        scored = {}
        with self._measuring():
            if finished:
                evaluator, clean, training = probe(self.trainer, self._order)
                scored[CLEAN] = Outcome(clean)
            else:
                evaluator = evaluator_of(self.trainer)
            for condition in [*job.conditions, *[figure] * finished]:
                if condition not in scored:
                    scored[condition] = measure(evaluator, self.data, condition, job.config)
            if finished:
                journal.outputs = fixed_outputs(self.trainer.network("average"), self._shape)
        measured = [scored[condition].measurement(condition) for condition in job.conditions]
        journal.log_measurements(self.step, measured + kept)
        if finished:
            sample = np.sort(self._order[: self._probed])
            journal.write_gradients(clean, training, scored[figure].scores, sample)
        self._write()

    def save(self) -> None:
        if self.step != self._saved_step:
            self._write()

    def _write(self) -> None:
        with _charged_to([self]):
            self.journal.unlogged += self.trainer.read_log()
        state = self.trainer.state_dict() | {"first_execution": self.first_execution.model_dump()}
        self.journal.write(state, self.trainer.execution)
        self._saved_at, self._saved_step = time.monotonic(), self.step


@contextlib.contextmanager
def _charged_to(sessions: Sequence[Session]) -> Iterator[None]:
    """Whoever waits for a shared GPU waits for the work of all, so each pays by its step's cost."""
    started = time.perf_counter()
    yield
    rate = (time.perf_counter() - started) / sum(session.step_cost for session in sessions)
    for session in sessions:
        session.journal.train_seconds += rate * session.step_cost
