"""Data sets as verified NumPy arrays. Importing this package does not import torch."""

from wdro_bench.data import cifar, shapes
from wdro_bench.data.dataset import Dataset, Source
from wdro_bench.data.releases import CIFAR
from wdro_bench.runs.records import DataRecord

__all__ = ["Dataset", "Source", "describe", "load"]


def load(source: Source, *, download: bool = True) -> Dataset:
    """The verified images, or a `UserError` that names the cause and the fix."""
    if source.name == "shapes":
        return shapes.draw()
    return cifar.load(source)


def describe(source: Source) -> DataRecord:
    """The record that `load` would give. Official CIFAR need not be present."""
    if source.name in CIFAR:
        return CIFAR[source.name].record
    return load(source).record
