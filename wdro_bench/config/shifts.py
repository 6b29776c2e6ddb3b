"""The test conditions that `wdro-bench evaluate` offers, and the levels that each takes."""

import math
from fractions import Fraction
from typing import NamedTuple

from wdro_bench.errors import UserError, suggest


class Shift(NamedTuple):
    level: str
    """What its level means."""
    limit: float = 1
    random: bool = True


SHIFTS = {
    "pixel_noise": Shift("share of pixels set to black or white, all channels together"),
    "gaussian": Shift("standard deviation, with pixels from 0 to 1"),
    "shot": Shift("variance at white (1 / photons), with pixels from 0 to 1"),
    "blur": Shift("standard deviation of a Gaussian blur, in pixels", 100, random=False),
    "contrast": Shift("share of the contrast removed", random=False),
    "fgsm_linf": Shift("size, with pixels from 0 to 1, such as 2/255", random=False),
    "fgsm_l2": Shift("size, with pixels from 0 to 1", 1000, random=False),
    "pgd_linf": Shift("size, with pixels from 0 to 1, such as 2/255"),
    "pgd_l2": Shift("size, with pixels from 0 to 1", 1000),
    "worst_case": Shift("Wasserstein radius, with inputs from -1 to 1", 1000, random=False),
}
CORRUPTED = "cifar_c"
BENCHMARK = (
    *("gaussian_noise", "shot_noise", "impulse_noise"),
    *("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    *("snow", "frost", "fog", "brightness"),
    *("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
)
"""The fifteen that published averages are taken over."""
CORRUPTIONS = (*BENCHMARK, "speckle_noise", "gaussian_blur", "spatter", "saturate")
SEVERITIES = (1, 2, 3, 4, 5)


def check_corruption(name: str) -> None:
    if name not in CORRUPTIONS:
        raise UserError(f"unknown corruption '{name}'. {suggest(name, CORRUPTIONS)}")


def parse_shift(key: str, text: str) -> list[tuple[str, float]]:
    """The (shift, level) pairs of one `key=levels` word. `cifar_c=5` is the whole benchmark."""
    family, _, corruption = key.partition(".")
    if family == CORRUPTED:
        if corruption:
            check_corruption(corruption)
        names = [f"{CORRUPTED}.{name}" for name in ([corruption] if corruption else BENCHMARK)]
    else:
        names = [key]
    return [(name, _level(key, one)) for name in names for one in text.strip("[]").split(",")]


def _level(key: str, text: str) -> float:
    try:
        level = float(Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except (ValueError, ZeroDivisionError, OverflowError):
        level = math.nan
    if key not in SHIFTS:
        if level not in SEVERITIES:
            raise UserError(f"{key}={text}: give severities from 1 to 5")
    elif not 0 < level < SHIFTS[key].limit:
        shift = SHIFTS[key]
        raise UserError(
            f"{key}={text}: must be above 0 and below {shift.limit:g}. It is the {shift.level}."
        )
    return float(f"{level:g}")
