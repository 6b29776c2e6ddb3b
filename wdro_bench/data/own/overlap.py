"""Test images that are also training images, on which accuracy measures only memory."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from wdro_bench.data.dataset import Dataset, Images
from wdro_bench.errors import UserError

FEW, ONE_IN = 3, 10
"""Chance explains this many shared images, or one in so many: sets gathered online have some."""


def seen_in_training(data: Dataset) -> list[int]:
    """The test images that have the pixels of a training image, whatever their labels."""
    train = set(_digests(data.train_images))
    return [row for row, digest in enumerate(_digests(data.test_images)) if digest in train]


def refuse_copies(path: Path, data: Dataset, name_of: Callable[[int], str]) -> None:
    """Refuses more shared images than chance explains, and a class that has no others."""
    train, test = set(_digests(data.train_images)), _digests(data.test_images)
    seen = [row for row, digest in enumerate(test) if digest in train]
    # Distinct images are compared, so that a blank that fills much of both sets counts once.
    smaller = min(len(train), len(set(test)))
    allowed = max(smaller // ONE_IN, min(FEW, smaller // 2))

    def refuse(rows: list[int], of: str) -> None:
        raise UserError(
            f"{path}: {len(rows):,} of {of} are also training images, such as "
            f"{name_of(rows[0])}.\nKeep each image in only one of the two sets."
        )

    if len(train.intersection(test)) > allowed:
        refuse(seen, f"the {len(test):,} test images")
    by_class = defaultdict(list)
    for row in seen:
        by_class[data.test_labels[row]].append(row)
    sizes = np.bincount(data.test_labels)
    for label, rows in by_class.items():
        if len(rows) == sizes[label] and len({test[row] for row in rows}) > FEW:
            refuse(rows, f"the {len(rows):,} test images of class '{data.class_names[label]}'")


def _digests(images: Images) -> list[bytes]:
    return [hashlib.sha256(image.data).digest() for image in images]
