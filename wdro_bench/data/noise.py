"""Corruptions of test images, on bytes. Random ones are fixed by (seed, name, level)."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from wdro_bench.data.dataset import Images
from wdro_bench.seeds import stream

Corruption = Callable[[Images, float, np.random.Generator], NDArray[np.number]]
CHUNK = 1000  # images at a time, so that the draws stay small beside the data


def _extremes(images: Images, level: float, draws: NDArray[np.float32]) -> Images:
    return np.where(draws < level, np.uint8(255) * (draws >= level / 2), images)


def _salt_pepper(images: Images, level: float, rng: np.random.Generator) -> Images:
    return _extremes(images, level, rng.random(images.shape, dtype=np.float32))


def _pixel_noise(images: Images, level: float, rng: np.random.Generator) -> Images:
    return _extremes(images, level, rng.random((*images.shape[:3], 1), dtype=np.float32))


def _gaussian(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    return images + 255 * level * rng.standard_normal(images.shape, dtype=np.float32)


def _shot(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    return 255 * level * rng.poisson(images / (255 * level))


def _blur(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(images.astype(np.float32), level, axes=(1, 2))


def _contrast(images: Images, level: float, rng: np.random.Generator) -> NDArray[np.number]:
    return images + level * (images.mean((1, 2), keepdims=True) - images)


CORRUPTIONS: dict[str, Corruption] = {
    "salt_pepper": _salt_pepper,
    "pixel_noise": _pixel_noise,
    "gaussian": _gaussian,
    "shot": _shot,
    "blur": _blur,
    "contrast": _contrast,
}


def corrupt(images: Images, name: str, level: float, seed: int, purpose: str = "") -> Images:
    """Another `purpose` gives independent noise."""
    rng, corrupted = stream(seed, name + purpose, level), np.empty_like(images)
    for start in range(0, len(images), CHUNK):
        part = CORRUPTIONS[name](images[start : start + CHUNK], level, rng)
        exact = part.dtype == np.uint8
        corrupted[start : start + CHUNK] = part if exact else np.rint(part).clip(0, 255)
    return corrupted


def salt_and_pepper(images: Images, level: float, seed: int) -> Images:
    """Set each channel value to black or to white, each with probability level / 2."""
    return corrupt(images, "salt_pepper", level, seed)
