"""`shapes`: a small drawn data set that needs no download.

Randomness comes from SHAKE-128 and all arithmetic is in integers, so the images are the same on
every platform and NumPy version.
"""

import hashlib
from collections.abc import Callable

import numpy as np
from numpy import maximum, minimum
from numpy.typing import NDArray

from wdro_bench.data.dataset import Dataset, Images, Part, assemble

SIDE = 32
MARGIN = 4
"""No figure reaches this close to the border, so a training crop never cuts it."""
UNIT = 256
"""A figure's radius, in its own coordinates."""

Grid = NDArray[np.int32]


def _disc(x: Grid, y: Grid, radius: int) -> Grid:
    return (radius**2 - x * x - y * y) // (2 * radius)


def _box(x: Grid, y: Grid, half_width: int, half_height: int) -> Grid:
    return minimum(half_width - abs(x), half_height - abs(y))


# How far a point lies inside each figure. All are their own mirror image, as training flips them.
FIGURES: dict[str, Callable[[Grid, Grid], Grid]] = {
    "disc": lambda x, y: _disc(x, y, 230),
    "ring": lambda x, y: minimum(_disc(x, y, 250), -_disc(x, y, 160)),
    "square": lambda x, y: _box(x, y, 180, 180),
    "frame": lambda x, y: minimum(_box(x, y, 180, 180), -_box(x, y, 110, 110)),
    "triangle": lambda x, y: minimum(128 - y, 128 + y // 2 - abs(x) * 7 // 8),
    "plus": lambda x, y: maximum(_box(x, y, 250, 50), _box(x, y, 50, 250)),
    "columns": lambda x, y: _box(abs(x) - 100, y, 45, 210),
    "rows": lambda x, y: _box(x, abs(y) - 100, 210, 45),
    "crescent": lambda x, y: minimum(_disc(x, y, 250), -_disc(x, y + 130, 230)),
    "dots": lambda x, y: _disc(abs(x) - 125, abs(y) - 125, 75),
}


def draw() -> Dataset:
    return assemble("shapes", _part("train", 500), _part("test", 100), list(FIGURES))


def _part(name: str, per_class: int) -> Part:
    """Classes take turns, so that any run of images is balanced."""
    by_class = [_pictures(figure, per_class, f"{name} {figure}") for figure in FIGURES]
    images = np.stack(by_class, axis=1).reshape(-1, SIDE, SIDE, 3)
    return images, np.tile(np.arange(len(FIGURES)), per_class)


def _pictures(figure: str, count: int, key: str) -> Images:
    def between(low: int, high: int, purpose: str, *shape: int) -> Grid:
        """Per picture, to broadcast over pictures × channels × rows × columns."""
        full = (count, *shape, *(1,) * (3 - len(shape)))
        raw = hashlib.shake_128(f"{key} {purpose}".encode()).digest(2 * int(np.prod(full)))
        return low + np.frombuffer(raw, "<u2").astype(np.int32).reshape(full) % (high - low + 1)

    # Lengths are in sixteenths of a pixel, from the picture's centre.
    across = np.arange(SIDE, dtype=np.int32) * 16 - (SIDE - 1) * 8
    down = across[:, None]

    ground = between(40, 215, "ground", 3)
    slope = between(-25, 25, "slope x", 3) * across + between(-25, 25, "slope y", 3) * down
    canvas = ground + (slope >> 8)
    for speck in range(4):
        x = across - between(-256, 256, f"speck {speck} x")
        y = down - between(-256, 256, f"speck {speck} y")
        covered = (abs(x) < between(8, 48, f"speck {speck} width")) & (
            abs(y) < between(8, 48, f"speck {speck} height")
        )
        np.copyto(canvas, ground + between(-70, 70, f"speck {speck} colour", 3), where=covered)

    radius = between(8 * 16, 11 * 16, "radius")
    room = (SIDE // 2 - MARGIN) * 16 - radius
    x = across - between(-64, 64, "x") * room // 64
    y = down - between(-64, 64, "y") * room // 64
    # The tangent of half the angle, in 64ths, gives a rotation of up to 21° without trigonometry.
    tangent = between(-12, 12, "angle")
    cos, sin, scale = 64**2 - tangent**2, 128 * tangent, (64**2 + tangent**2) * radius // UNIT
    depth = FIGURES[figure](
        cos * x // scale + sin * y // scale, cos * y // scale - sin * x // scale
    )
    opacity = np.clip(8 + depth * radius // UNIT, 0, 16)
    colour = (ground + between(70, 186, "colour", 3)) % 256
    canvas += (colour - canvas) * opacity >> 4

    canvas += between(-10, 10, "grain", 1, SIDE, SIDE)
    return np.clip(canvas, 0, 255).astype(np.uint8).transpose(0, 2, 3, 1)
