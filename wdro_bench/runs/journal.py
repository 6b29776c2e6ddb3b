"""All that a run has recorded so far, and the files in its folder that hold it."""

import io
from datetime import UTC, datetime
from typing import Any

import numpy as np
import torch

from wdro_bench.config.targets import source_digest, source_file
from wdro_bench.errors import RunError
from wdro_bench.evaluation.evaluator import Scores
from wdro_bench.files import replace_file
from wdro_bench.records import SOURCE_DIGEST, Execution, Measurement, Result, Run
from wdro_bench.runs import metrics, provenance
from wdro_bench.runs.checkpoint import save_checkpoint
from wdro_bench.runs.plan import Job
from wdro_bench.runs.tensorboard import Board


class Journal:
    """Starts a run's folder, or takes it up again from the checkpoint `saved`."""

    def __init__(
        self, job: Job, execution: Execution, command: str, saved: dict[str, Any] | None
    ) -> None:
        self.job, folder, config = job, job.folder, job.config.model_dump(mode="json")
        self._keep_sources()
        if saved:
            # A resumed run may be asked for other test conditions.
            self.record = Run.model_validate(saved["run"] | {"config": config})
        else:
            self.record = Run(
                id=job.id,
                settings=job.settings,
                config=config,
                data=job.data,
                execution=execution,
                versions=provenance.versions(),
                commit=provenance.commit(),
                command=command,
            )
            folder.write(self.record)
        replace_file(folder.path / "config.yaml", job.config.as_yaml())
        self.rows: list[metrics.Row] = saved["rows"] if saved else []
        self.unlogged: list[list[float]] = saved["unlogged"] if saved else []
        self.probes: dict[int, torch.Tensor] = saved["probes"] if saved else {}
        self.train_seconds = self.record.train_seconds
        self.measure_seconds = self.record.measure_seconds
        self._board = Board(folder.path, self.record.step) if job.config.tensorboard else None

    def _keep_sources(self) -> None:
        """The user's files will be edited, and the run's model can only be rebuilt from these."""
        for key, piece in self.job.config.targets.items():
            name, text = source_file(piece.target)
            # A queued job, or a worker that replaces a dead one, imports the file anew.
            if source_digest(piece.target) != self.job.settings[key + SOURCE_DIGEST]:
                raise RunError(f"{name} was edited after this sweep began. Repeat the command.")
            replace_file(self.job.folder.path / f"{key}-{name}.txt", text)

    def log(self, step: int, values: metrics.Row, *, new_row: bool) -> None:
        if new_row:
            self.rows.append({"step": step, "seconds": self.train_seconds})
        self.rows[-1] |= values
        if self._board:
            self._board.add(step, values)

    def log_training(self, step: int) -> None:
        self.log(step, metrics.training_means(self.unlogged), new_row=True)
        self.unlogged = []

    def measurements_at(self, step: int) -> list[Measurement]:
        return self.record.measurements if self.record.step == step else []

    def log_measurements(self, step: int, measured: list[Measurement]) -> None:
        # A pause has a row of its own, so that the others equal those of a run that never paused.
        new_row = step < self.job.config.total_steps and not self.measurements_at(step)
        self.record = self.record.model_copy(update={"step": step, "measurements": measured})
        accuracy = {
            "accuracy" if level == "0" else f"accuracy_{level}": value
            for level, value in self.record.accuracy.items()
        }
        self.log(step, {"test_images": self.job.data.test_images} | accuracy, new_row=new_row)

    def write_gradients(self, clean: Scores, noisy: Scores, probed_images: int) -> None:
        norms = {step: probe.numpy() for step, probe in self.probes.items()}
        norms[self.record.step] = clean.norms[:probed_images]
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            steps=list(norms),
            norms=np.stack(list(norms.values())),
            final_norms=clean.norms,
            robust=clean.correct & noisy.correct,
        )
        replace_file(self.job.folder.gradients, buffer.getvalue())

    def write(self, state: dict[str, Any], execution: Execution) -> None:
        """The checkpoint first: the other files can be rebuilt from it. The result last."""
        folder, step = self.job.folder, state["step"]
        update = {
            "step": step,
            "execution": execution,
            "train_seconds": round(self.train_seconds, 3),
            "measure_seconds": round(self.measure_seconds, 3),
            "measurements": self.measurements_at(step),
        }
        self.record = record = self.record.model_copy(update=update)
        log = {"rows": self.rows, "unlogged": self.unlogged, "probes": self.probes}
        save_checkpoint(folder, record.id, state | log | {"run": record.model_dump(mode="json")})
        replace_file(folder.metrics, metrics.as_csv(self.rows))
        if record.measurements and step == self.job.config.total_steps:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            folder.write(Result(**dict(record), finished=now))
        else:
            folder.write(record)
