"""One run in the hands of one worker: trains it, measures it and keeps its folder current."""

import io
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from wdro_bench.data import Dataset
from wdro_bench.evaluation.conditions import Outcome, measure
from wdro_bench.evaluation.evaluator import Evaluator, Scores
from wdro_bench.files import replace_file
from wdro_bench.runs import metrics, provenance
from wdro_bench.runs.checkpoint import load_checkpoint, save_checkpoint
from wdro_bench.runs.events import Event, Listener
from wdro_bench.runs.plan import Job
from wdro_bench.runs.records import CLEAN, Condition, Execution, Result, Run
from wdro_bench.runs.signals import Stop
from wdro_bench.runs.tensorboard import Board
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
        earlier = Run.model_validate(saved["run"]) if saved else None
        first = Execution.model_validate(saved["first_execution"]) if saved else None
        self.trainer = Trainer(config, data, device, first)
        # A resumed run may be asked for other test conditions.
        asked = {"config": config.model_dump(mode="json")}
        self.record = (
            earlier.model_copy(update=asked)
            if earlier
            else Run(
                id=job.id,
                settings=job.settings,
                config=asked["config"],
                data=job.data,
                execution=self.trainer.execution,
                versions=provenance.versions(),
                commit=provenance.commit(),
                command=command,
            )
        )
        self.rows: list[metrics.Row] = saved["rows"] if saved else []
        self.unlogged: list[list[float]] = saved["unlogged"] if saved else []
        self.probes: dict[int, torch.Tensor] = saved["probes"] if saved else {}
        self.train_seconds = self.record.train_seconds
        self.measure_seconds = self.record.measure_seconds
        self.log_steps = metrics.evenly_spaced(config.total_steps, metrics.LOG_POINTS)
        self.probe_steps = metrics.evenly_spaced(config.total_steps, metrics.PROBE_POINTS)
        if saved:
            self.trainer.load_state_dict(saved)
            self._say(f"Resuming at step {self.step}")
        else:
            if (lost := folder.read()) and lost.step:
                self._say(f"Starting again: the checkpoint of step {lost.step} is gone")
            folder.write(self.record)
        replace_file(folder.path / "config.yaml", config.as_yaml())
        self.board = Board(folder.path, self.step) if config.tensorboard else None
        if self.step < config.last_step:
            self._announce()
            self.trainer.accelerate(self._say)
        self.first_execution = first or self.trainer.execution
        self._start = self.step, self.train_seconds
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
        if self.step in self.probe_steps - self.probes.keys() and self.step < config.total_steps:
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
        started = time.perf_counter()
        self.trainer.step()
        logging, kind = self.step in self.log_steps, self.trainer.device.type
        steps = self.step - self._start[0]
        # Reading the log waits for the device, which costs a CPU nothing.
        reading = logging or kind == "cpu" or steps == STEPS_BEFORE_ESTIMATE[kind]
        if reading:
            self.unlogged += self.trainer.read_log()
        # Whoever waits for a shared GPU waits for the work of all, so all share the time.
        share = (time.perf_counter() - started) / len(sharing)
        for session in sharing:
            session.train_seconds += share
        if logging:
            self._log(metrics.training_means(self.unlogged), new_row=True)
            self.unlogged = []
        if reading and steps >= STEPS_BEFORE_ESTIMATE[kind]:
            loss = self.rows[-1].get("loss") if self.rows else None
            pace = (self.train_seconds - self._start[1]) / steps
            text = "" if loss is None else f"loss {loss:.3f}"
            self.tell(Event("progress", self.job.id, text, self.step, pace))

    def _log(self, values: metrics.Row, *, new_row: bool) -> None:
        if new_row:
            self.rows.append({"step": self.step, "seconds": self.train_seconds})
        self.rows[-1] |= values
        if self.board:
            self.board.add(self.step, values)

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
        self.measure_seconds += time.perf_counter() - started
        return scored

    def _probe(self) -> None:
        clean = self._measure(self._probed_images(), [], gradients=True)[CLEAN].scores
        self.probes[self.step] = torch.from_numpy(clean.norms)
        self._log({"test_images": len(clean.correct), "accuracy": clean.accuracy}, new_row=False)

    def _conclude(self) -> None:
        """Measure on the whole test set, at the run's end or at `stop_after`."""
        job, finished = self.job, self.step == self.job.config.total_steps
        figure = Condition(level=FIGURE_3_NOISE, noise_seed=job.config.noise_seed)
        kept = self.record.measurements if self.record.step == self.step else []
        wanted = list(dict.fromkeys([*(m.condition for m in kept), *job.conditions]))
        scored = self._measure(None, wanted + [figure] * finished, gradients=finished)
        measured = [scored[condition].measurement(condition) for condition in wanted]
        self.record = self.record.model_copy(update={"step": self.step, "measurements": measured})
        row = {"test_images": job.data.test_images} | {
            "accuracy" if level == "0" else f"accuracy_{level}": accuracy
            for level, accuracy in self.record.accuracy.items()
        }
        # A pause has a row of its own, so that the others equal those of a run that never paused.
        self._log(row, new_row=not (finished or kept))
        if finished:
            self._write_gradients(scored[CLEAN].scores, scored[figure].scores)
        self._write()

    def _write_gradients(self, clean: Scores, noisy: Scores) -> None:
        norms = {step: probe.numpy() for step, probe in self.probes.items()}
        norms[self.step] = clean.norms[: self._probed_images()]
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            steps=list(norms),
            norms=np.stack(list(norms.values())),
            final_norms=clean.norms,
            robust=clean.correct & noisy.correct,
        )
        replace_file(self.job.folder.gradients, buffer.getvalue())

    def save(self) -> None:
        if self.step != self._saved_step:
            self._write()

    def _write(self) -> None:
        """The checkpoint first: the other files can be rebuilt from it. The result last."""
        started, folder = time.perf_counter(), self.job.folder
        self.unlogged += self.trainer.read_log()
        self.train_seconds += time.perf_counter() - started
        update: dict[str, Any] = {
            "step": self.step,
            "execution": self.trainer.execution,
            "train_seconds": round(self.train_seconds, 3),
            "measure_seconds": round(self.measure_seconds, 3),
            "measurements": self.record.measurements if self.record.step == self.step else [],
        }
        self.record = record = self.record.model_copy(update=update)
        log = {"rows": self.rows, "unlogged": self.unlogged, "probes": self.probes}
        content = self.trainer.state_dict() | log | {"run": record.model_dump(mode="json")}
        content["first_execution"] = self.first_execution.model_dump()
        save_checkpoint(folder, record.id, content)
        replace_file(folder.metrics, metrics.as_csv(self.rows))
        if record.measurements and self.step == self.job.config.total_steps:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            folder.write(Result(**dict(record), finished=now))
        else:
            folder.write(record)
        self._saved_at, self._saved_step = time.monotonic(), self.step
