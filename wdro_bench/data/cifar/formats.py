"""The contents of one CIFAR file, as images and labels."""

import io
import pickle
from typing import Any

import numpy as np

from wdro_bench.data.cifar.releases import Cifar
from wdro_bench.data.dataset import Images, Part

SIDE = 32


def from_binary(content: bytes, cifar: Cifar) -> Part:
    rows = np.frombuffer(content, np.uint8).reshape(-1, cifar.label_bytes + 3 * SIDE * SIDE)
    labels = rows[:, cifar.label_bytes - 1].astype(np.int64)
    return _channels_last(rows[:, cifar.label_bytes :]), labels


def from_pickle(content: bytes, cifar: Cifar) -> Part:
    batch = _InertUnpickler(io.BytesIO(content), encoding="bytes").load()
    pixels = np.frombuffer(batch[b"data"].state[-1], np.uint8)
    return _channels_last(pixels), np.array(batch[f"{cifar.label}s".encode()], np.int64)


def from_parquet(content: bytes, cifar: Cifar) -> Part:
    from PIL import Image
    from pyarrow import parquet

    file = parquet.ParquetFile(io.BytesIO(content), buffer_size=1 << 20, pre_buffer=False)
    images, labels = np.empty((file.metadata.num_rows, SIDE, SIDE, 3), np.uint8), []
    # A few rows at a time, as the whole table would be held several times over.
    batches = file.iter_batches(256, columns=["img", cifar.label], use_threads=False)
    for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        images[index] = np.asarray(Image.open(io.BytesIO(row["img"]["bytes"])))
        labels.append(row[cifar.label])
    return images, np.array(labels, np.int64)


def _channels_last(planes: Images) -> Images:
    return planes.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1)


class _Inert:
    """Stands in for whatever a pickle names, and keeps its state: an array's ends in its bytes."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert
