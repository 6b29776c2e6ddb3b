"""`shapes`: a small drawn data set that needs no download.

Randomness comes from SHAKE-128 and all arithmetic is in integers, so the images are the same on
every platform and NumPy version.
"""

import hashlib
from collections.abc import Callable

import numpy as np
from numpy import maximum, minimum
from numpy.typing import NDArray

from wdro_bench.config.registry import built_in
from wdro_bench.config.source import Source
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
    "tee": lambda x, y: maximum(_box(x, y + 120, 190, 50), _box(x, y - 50, 50, 200)),
    "bars": lambda x, y: _box(abs(x) - 100, y, 45, 210),
    "crescent": lambda x, y: minimum(_disc(x, y, 250), -_disc(x, y + 130, 230)),
    "dots": lambda x, y: _disc(abs(x) - 125, abs(y) - 125, 75),
}


@built_in("dataset", "shapes")
def draw(source: Source | None = None) -> Dataset:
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

    ground = between(30, 160, "ground", 3)
    slope = between(-25, 25, "slope x", 3) * across + between(-25, 25, "slope y", 3) * down
    canvas = ground + (slope >> 8)

    def clutter(purpose: str, largest: int) -> None:
        width, height = (between(8, largest, f"{purpose} {side}") for side in ("width", "height"))
        x, y = (between(-224, 224, f"{purpose} {axis}") for axis in "xy")
        covered = (abs(across - x) < width) & (abs(down - y) < height)
        np.copyto(canvas, ground + between(-90, 90, f"{purpose} colour", 3), where=covered)

    for patch in range(5):
        clutter(f"behind {patch}", 60)

    radius = between(8 * 16, 11 * 16, "radius")
    room = (SIDE // 2 - MARGIN) * 16 - radius
    x = across - between(-64, 64, "x") * room // 64
    y = down - between(-64, 64, "y") * room // 64
    # The tangent of half the angle, in 64ths, gives a rotation without trigonometry. It covers a
    # half turn; the sign adds the other half.
    tangent, sign = between(-64, 63, "angle"), 2 * between(0, 1, "half turn") - 1
    cos, sin = sign * (64**2 - tangent**2), sign * 128 * tangent
    scale = (64**2 + tangent**2) * radius // UNIT
    depth = FIGURES[figure]((cos * x + sin * y) // scale, (cos * y - sin * x) // scale)
    opacity = np.clip(8 + depth * radius // UNIT, 0, 16)
    # Always lighter than the ground. With either sign, the loss of a short run stalls for a
    # number of steps that depends on the seed, which drowns any difference between methods.
    colour = ground + between(15, 95, "colour", 3)
    canvas += (colour - canvas) * opacity >> 4
    for speck in range(2):
        clutter(f"in front {speck}", 32)

    canvas += between(-10, 10, "grain", 1, SIDE, SIDE)
    return np.clip(canvas, 0, 255).astype(np.uint8).transpose(0, 2, 3, 1)
