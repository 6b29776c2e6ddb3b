"""Corruptions of test images, on bytes. Random ones are fixed by (seed, name, level)."""

import numpy as np
from numpy.typing import NDArray

from wdro_bench.config.registry import built_in, built_ins
from wdro_bench.data.dataset import Images
from wdro_bench.seeds import stream

CHUNK = 1000  # images at a time, so that the draws stay small beside the data


def _extremes(images: Images, level: float, draws: NDArray[np.float32]) -> Images:
    return np.where(draws < level, np.uint8(255) * (draws >= level / 2), images)


@built_in("shift")
def salt_pepper(images: Images, level: float, rng: np.random.Generator) -> Images:
    """The share of channel values set to black or white. Also typed as noise."""
    return _extremes(images, level, rng.random(images.shape, dtype=np.float32))


@built_in("shift")
def pixel_noise(images: Images, level: float, rng: np.random.Generator) -> Images:
    """The share of pixels set to black or white, all channels together."""
    return _extremes(images, level, rng.random((*images.shape[:3], 1), dtype=np.float32))


@built_in("shift")
def gaussian(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    """The standard deviation, with pixels from 0 to 1."""
    return images + 255 * level * rng.standard_normal(images.shape, dtype=np.float32)


@built_in("shift")
def shot(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    """The variance at white (1 / photons), with pixels from 0 to 1."""
    return 255 * level * rng.poisson(images / (255 * level))


@built_in("shift", limit=100)
def blur(images: Images, level: float) -> NDArray[np.number]:
    """The standard deviation of a Gaussian blur, in pixels."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(images.astype(np.float32), level, axes=(1, 2))


@built_in("shift")
def contrast(images: Images, level: float) -> NDArray[np.number]:
    """The share of the contrast removed."""
    return images + level * (images.mean((1, 2), keepdims=True) - images)


def corrupt(images: Images, name: str, level: float, seed: int, purpose: str = "") -> Images:
    """Another `purpose` gives independent noise."""
    rng, corrupted = stream(seed, name + purpose, level), np.empty_like(images)
    for start in range(0, len(images), CHUNK):
        part = built_ins("shift")[name].call(
            images=images[start : start + CHUNK], level=level, rng=rng
        )
        exact = part.dtype == np.uint8
        corrupted[start : start + CHUNK] = part if exact else np.rint(part).clip(0, 255)
    return corrupted
