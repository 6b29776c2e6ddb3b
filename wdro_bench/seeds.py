"""Random streams derived by name, so that a change to one leaves the others alone."""

import contextlib
import hashlib
import random
from collections.abc import Iterator

import numpy as np


def stream(seed: int, purpose: str, *position: int | float) -> np.random.Generator:
    """The generator that is a pure function of its arguments."""
    name = repr((int(seed), purpose, *map(float, position)))
    return np.random.default_rng(int.from_bytes(hashlib.sha256(name.encode()).digest()))


@contextlib.contextmanager
def seeded(seed: int, purpose: str, *position: int | float) -> Iterator[None]:
    """Within this, the global generators of torch, NumPy and Python follow that stream."""
    import torch

    number = int(stream(seed, purpose, *position).integers(2**63))
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        # Before CUDA has started, torch.manual_seed spends milliseconds queueing its seed.
        (torch if torch.cuda.is_initialized() else torch.default_generator).manual_seed(number)
        random.seed(number)
        np.random.seed(number % 2**32)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
