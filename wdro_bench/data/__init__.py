"""Data sets as verified NumPy arrays. Importing this package does not import torch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wdro_bench.data import memory, shapes
from wdro_bench.data.cifar import copies
from wdro_bench.data.cifar.releases import CIFAR
from wdro_bench.data.dataset import Dataset, Source
from wdro_bench.data.own import arrays as own_arrays
from wdro_bench.data.own import checks
from wdro_bench.errors import UserError
from wdro_bench.files import user_path
from wdro_bench.records import DataRecord

__all__ = ["Dataset", "Source", "describe", "load"]


def load(source: Source, *, download: bool = True) -> Dataset:
    """The verified images, or a `UserError` that names the cause and the fix."""
    with _reading():
        if source.name in CIFAR:
            return copies.load(source, download)
        return shapes.draw() if source.name == "shapes" else _load_own(source.path)


def describe(source: Source) -> DataRecord:
    """The record that `load` would give. Official CIFAR need not be present."""
    with _reading():
        return copies.describe(source) if source.name in CIFAR else load(source).record


def _load_own(typed: Path | None) -> Dataset:
    from wdro_bench.data.own import folder as own_folder

    if typed is None:
        raise UserError("dataset=own needs dataset.path: a folder of images by class, or an .npz.")
    # Not resolve(): the name that the user gave a link is the data set's name.
    path = Path(os.path.normpath(user_path(typed).absolute()))
    checks.check_link(path)
    return own_folder.read(path) if path.is_dir() else own_arrays.read(path)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:  # elsewhere than in the images, whose size `holding` names
        raise UserError(
            f"the data does not fit in memory. Use fewer or smaller images, or {memory.MORE}."
        ) from error
    except OSError as error:
        raise UserError(
            f"cannot read {error.filename or 'the data'}: {error.strerror or error}."
        ) from error
