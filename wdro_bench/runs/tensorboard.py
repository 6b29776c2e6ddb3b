"""Mirrors a run's log for TensorBoard."""

from pathlib import Path

from wdro_bench.errors import require
from wdro_bench.runs.metrics import Row


class Board:
    def __init__(self, folder: Path, resumed_at: int) -> None:
        require("tensorboard", "tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        # Hides what an earlier attempt logged after its last checkpoint.
        self.writer = SummaryWriter(str(folder / "tensorboard"), purge_step=resumed_at + 1)

    def add(self, step: int, values: Row) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)
        self.writer.flush()
