"""Random corruptions of test images, on bytes."""

import numpy as np
from numpy.typing import NDArray

from wdro_bench.seeds import stream

Images = NDArray[np.uint8]
CHUNK = 1000  # images at a time, so that the draws stay small beside the data


def salt_and_pepper(images: Images, level: float, seed: int) -> Images:
    """Set each channel value to black or to white, each with probability level / 2."""
    rng, noisy = stream(seed, "salt_pepper", level), images.copy()
    for start in range(0, len(images), CHUNK):
        part = noisy[start : start + CHUNK]
        draws = rng.random(part.shape, dtype=np.float32)
        part[draws < level] = 255
        part[draws < level / 2] = 0
    return noisy
