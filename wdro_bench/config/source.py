"""Where a data set comes from."""

import os
from dataclasses import dataclass
from pathlib import Path

from wdro_bench.config.registry import built_ins
from wdro_bench.errors import UserError, suggest
from wdro_bench.files import user_cache, user_path


@dataclass(frozen=True)
class Source:
    name: str
    data_dir: Path | None = None
    """Where CIFAR is, or is downloaded to. None: `WDRO_BENCH_DATA`, else the per-user cache."""
    path: Path | None = None
    """For `own`: a folder of images by class, or an `.npz`."""
    mirror: bool = False
    """Download only Hugging Face's files, and take them even if they are not the official data."""
    download: bool = True

    def __post_init__(self) -> None:
        if self.name not in (names := built_ins("dataset")):
            raise UserError(f"unknown dataset '{self.name}'. {suggest(self.name, names)}")

    @property
    def folder(self) -> Path:
        chosen = self.data_dir or os.environ.get("WDRO_BENCH_DATA") or user_cache()
        path = user_path(chosen).absolute()
        return path.parent if path.is_file() else path  # people also name the archive
