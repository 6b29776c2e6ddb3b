"""Putting a copy of CIFAR back into the official order, on which the training subsets depend.

`official_order.npz` holds `content_ranks` of the official training and test sets. It has no pixels.
"""

import hashlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wdro_bench.data.dataset import Part

RANKS = Path(__file__).with_name("official_order.npz")


def content_ranks(part: Part) -> NDArray[np.int64]:
    """Each example's place in an order that depends only on its pixels and label."""
    return np.argsort(_by_content(part))


def restore(name: str, train: Part, test: Part) -> tuple[Part, Part]:
    """The official arrays, if these are the official examples in any order."""
    with np.load(RANKS) as ranks:
        return _arrange(train, ranks[f"{name}_train"]), _arrange(test, ranks[f"{name}_test"])


def _arrange(part: Part, ranks: NDArray[np.int64]) -> Part:
    images, labels = part
    rows = _by_content(part)[ranks]
    return images[rows], labels[rows]


def _by_content(part: Part) -> NDArray[np.int64]:
    images, labels = part
    digests = np.array([hashlib.sha256(image.tobytes()).hexdigest() for image in images])
    return np.lexsort((labels, digests))
