"""Reads the shifts that `evaluate` is asked for, such as `pgd_linf=2/255,4/255`."""

import contextlib

from wdro_bench.config.fields import level
from wdro_bench.config.registry import built_ins
from wdro_bench.data.cifar.corrupted import BENCHMARK, CORRUPTED, SEVERITIES, check_corruption
from wdro_bench.errors import UserError


def parse_shift(key: str, text: str) -> list[tuple[str, float]]:
    """The (shift, level) pairs of one `key=levels` word. `cifar_c=5` is the whole benchmark."""
    family, _, corruption = key.partition(".")
    if corruption:
        check_corruption(corruption)
    names = [f"{family}.{name}" for name in BENCHMARK] if key == CORRUPTED else [key]
    return [(name, _level(key, one)) for name in names for one in text.strip("[]").split(",")]


def _level(key: str, text: str) -> float:
    shift = built_ins("shift").get(key)
    limit = shift.facts.get("limit", 1) if shift else 0
    with contextlib.suppress(ValueError):
        if 0 < (found := level(text)) < limit or (not shift and found in SEVERITIES):
            return found
    if not shift:
        raise UserError(f"{key}={text}: give severities from 1 to 5")
    raise UserError(f"{key}={text}: must be above 0 and below {limit:g}. {shift.summary}")
