"""Putting a copy of CIFAR back into the official order, on which the training subsets depend.

`official_order.npz` holds each official example's place in `by_content`. It has no pixels.
"""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wdro_bench.data.dataset import Part

RANKS = Path(__file__).with_name("official_order.npz")


def restore(name: str, train: Part, test: Part) -> tuple[Part, Part]:
    """The official arrays, if these are the official examples in any order."""
    with np.load(RANKS) as ranks:
        first = by_content(train)[ranks[f"{name}_train"]]
        second = by_content(test)[ranks[f"{name}_test"]]
    return (train[0][first], train[1][first]), (test[0][second], test[1][second])


def by_content(part: Part) -> NDArray[np.int64]:
    """The examples in an order that depends only on their pixels and labels."""
    images, labels = part
    digests = np.array([hashlib.sha256(image.tobytes()).hexdigest() for image in images])
    return np.lexsort((labels, digests))
