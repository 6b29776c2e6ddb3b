"""One run in the hands of one worker: trains it, measures it and saves it, each when it is due."""

import time
from collections.abc import Sequence

import torch

from wdro_bench.data import Dataset
from wdro_bench.evaluation.conditions import Outcome, measure
from wdro_bench.evaluation.evaluator import Evaluator
from wdro_bench.records import CLEAN, Condition, Execution
from wdro_bench.runs import metrics
from wdro_bench.runs.checkpoint import load_checkpoint
from wdro_bench.runs.events import Event, Listener
from wdro_bench.runs.journal import Journal
from wdro_bench.runs.plan import Job
from wdro_bench.runs.signals import Stop
from wdro_bench.training.trainer import Trainer

FIGURE_3_NOISE = 0.01
# Probing one test image per 640 trained on costs under 2% of the run.
TRAINED_PER_PROBED, FEWEST_PROBED = 640, 250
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
    ) -> None:
        self.job, self.data, self.tell, self.stop = job, data, tell, stop
        config, folder = job.config, job.folder
        saved = load_checkpoint(folder, job.id) if folder.checkpoint.exists() else None
        first = Execution.model_validate(saved["first_execution"]) if saved else None
        self.trainer = Trainer(config, data, device, first)
        if saved:
            self.trainer.load_state_dict(saved)
            self._say(f"Resuming at step {self.step}")
        elif (lost := folder.read()) and lost.step:
            self._say(f"Starting again: the checkpoint of step {lost.step} is gone")
        self.journal = Journal(job, self.trainer.execution, command, saved)
        self.log_steps = metrics.evenly_spaced(config.total_steps, metrics.LOG_POINTS)
        self.probe_steps = metrics.evenly_spaced(config.total_steps, metrics.PROBE_POINTS)
        self.probe_steps.remove(config.total_steps)  # the final test stands in for it
        if self.step < config.last_step:
            self._announce()
            self.trainer.accelerate(self._say)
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
            self.save()
        return False

    def _train(self, sharing: Sequence["Session"]) -> None:
        started, journal = time.perf_counter(), self.journal
        self.trainer.step()
        logging, kind = self.step in self.log_steps, self.trainer.device.type
        steps = self.step - self._start[0]
        # Reading the log waits for the device, which costs a CPU nothing.
        reading = logging or kind == "cpu" or steps == STEPS_BEFORE_ESTIMATE[kind]
        if reading:
            journal.unlogged += self.trainer.read_log()
        # Whoever waits for a shared GPU waits for the work of all, so all share the time.
        share = (time.perf_counter() - started) / len(sharing)
        for session in sharing:
            session.journal.train_seconds += share
        if logging:
            journal.log_training(self.step)
        if reading and steps >= STEPS_BEFORE_ESTIMATE[kind]:
            loss = journal.rows[-1].get("loss") if journal.rows else None
            pace = (journal.train_seconds - self._start[1]) / steps
            text = "" if loss is None else f"loss {loss:.3f}"
            self.tell(Event("progress", self.job.id, text, self.step, pace, len(sharing)))

    def _probed_images(self) -> int:
        config = self.job.config
        return max(FEWEST_PROBED, config.total_steps * config.batch_size // TRAINED_PER_PROBED)

    def _measure(
        self, count: int | None, conditions: list[Condition], *, gradients: bool
    ) -> dict[Condition, Outcome]:
        """Clean scores on the first `count` test images, and each condition's on all."""
        started, data = time.perf_counter(), self.data
        with self.stop.at_once():
            evaluator = Evaluator(self.trainer.evaluated_model(), self.trainer.device)
            clean = data.test_images[:count], data.test_labels[:count]
            scored = {CLEAN: Outcome(evaluator.scores(*clean, gradients=gradients))}
            for condition in conditions:
                if condition not in scored:
                    scored[condition] = measure(evaluator, data, condition, self.job.config)
        self.journal.measure_seconds += time.perf_counter() - started
        return scored

    def _probe(self) -> None:
        clean = self._measure(self._probed_images(), [], gradients=True)[CLEAN].scores
        self.journal.probes[self.step] = torch.from_numpy(clean.norms)
        row = {"test_images": len(clean.correct), "accuracy": clean.accuracy}
        self.journal.log(self.step, row, new_row=False)

    def _conclude(self) -> None:
        """Measure on the whole test set, at the run's end or at `stop_after`."""
        job, journal, finished = self.job, self.journal, self.step == self.job.config.total_steps
        figure = Condition(level=FIGURE_3_NOISE, noise_seed=job.config.noise_seed)
        kept = [measurement.condition for measurement in journal.measurements_at(self.step)]
        wanted = list(dict.fromkeys([*kept, *job.conditions]))
        scored = self._measure(None, wanted + [figure] * finished, gradients=finished)
        journal.log_measurements(self.step, [scored[one].measurement(one) for one in wanted])
        if finished:
            scores = scored[CLEAN].scores, scored[figure].scores
            journal.write_gradients(*scores, self._probed_images())
        self._write()

    def save(self) -> None:
        if self.step != self._saved_step:
            self._write()

    def _write(self) -> None:
        started = time.perf_counter()
        self.journal.unlogged += self.trainer.read_log()
        self.journal.train_seconds += time.perf_counter() - started
        state = self.trainer.state_dict() | {"first_execution": self.first_execution.model_dump()}
        self.journal.write(state, self.trainer.execution)
        self._saved_at, self._saved_step = time.monotonic(), self.step
