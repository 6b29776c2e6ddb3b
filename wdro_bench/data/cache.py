"""Keeping what was slow to decode: archives, parquet files and the user's own data."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from wdro_bench.data import memory
from wdro_bench.data.dataset import Dataset
from wdro_bench.files import user_cache
from wdro_bench.records import DataRecord

VERSION = 2
"""Raise this when the same files would decode to other arrays, or be refused."""
ARRAYS = ("train_images", "train_labels", "test_images", "test_labels")


def cached(
    name: str, files: Iterable[Path | os.DirEntry[str]], decode: Callable[[], Dataset]
) -> Dataset:
    """`decode()`, or its stored result if none of `files` has changed. One is kept per name."""
    from filelock import FileLock

    stamp = _digest(repr((VERSION, [_state(file) for file in files])))
    path = user_cache() / "decoded" / f"{_digest(name)}.npz"
    # The cache only saves time, so one that is unwritable, full or damaged is no error.
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if data := _stored(path, stamp, name):
            return data
        data = decode()
        with suppress(OSError, MemoryError):
            np.savez(
                path,
                stamp=stamp,
                record=data.record.model_dump_json(),
                class_names=data.class_names,
                **{key: getattr(data, key) for key in ARRAYS},
            )
        return data


def _stored(path: Path, stamp: str, name: str) -> Dataset | None:
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["stamp"] != stamp:
                return None
            record = DataRecord.model_validate_json(stored["record"].item())
            # It may have been stored with more memory, as on a login node.
            with memory.holding(name, path.stat().st_size, shrinkable=record.official is None):
                return Dataset(
                    record=record,
                    class_names=tuple(stored["class_names"].tolist()),
                    **{key: stored[key] for key in ARRAYS},
                )
    except memory.MemoryShortError:
        raise
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return None


def _state(file: Path | os.DirEntry[str]) -> tuple[str, int, int, int]:
    status = file.stat()
    return os.fspath(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
