"""Random streams derived by name, so that a change to one leaves the others alone."""

import hashlib

import numpy as np


def stream(seed: int, purpose: str, *position: int | float) -> np.random.Generator:
    """The generator that is a pure function of its arguments."""
    name = repr((int(seed), purpose, *map(float, position)))
    return np.random.default_rng(int.from_bytes(hashlib.sha256(name.encode()).digest()))
