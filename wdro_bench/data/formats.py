"""The contents of one CIFAR file, as images and labels."""

import io
import pickle
from typing import Any

import numpy as np

from wdro_bench.data.dataset import Images, Part
from wdro_bench.data.releases import Cifar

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

    table = parquet.ParquetFile(io.BytesIO(content)).read(["img", cifar.label])
    pictures = (Image.open(io.BytesIO(cell["bytes"])) for cell in table["img"].to_pylist())
    return np.stack([np.asarray(picture) for picture in pictures]), table[cifar.label].to_numpy()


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
