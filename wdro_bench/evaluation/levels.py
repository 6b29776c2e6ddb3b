"""Reads the tests that `evaluate` is asked for, such as `pgd_linf=2/255,4/255`."""

import contextlib
from collections.abc import Sequence
from typing import Any

from wdro_bench.config.fields import level
from wdro_bench.config.overrides import parse_word
from wdro_bench.config.registry import built_ins
from wdro_bench.data.cifar.corrupted import BENCHMARK, CORRUPTED, SEVERITIES, check_corruption
from wdro_bench.errors import UserError, suggest

EVALUATE_KEYS = ("noise", "noise_seed", "device", "data_dir", "dataset.path")


def read_tests(words: Sequence[str]) -> tuple[dict[str, Any], list[tuple[str, float]]]:
    """The changed settings, and the (shift, level) pairs. `cifar_c=5` is the whole benchmark."""
    changes, shifts = {}, []
    for word in words:
        key, _, text = word.partition("=")
        family, _, corruption = key.partition(".")
        if key in built_ins("shift") or family == CORRUPTED:
            if corruption:
                check_corruption(corruption)
            names = [f"{family}.{name}" for name in BENCHMARK] if key == CORRUPTED else [key]
            shifts += [(n, _level(key, one)) for n in names for one in text.strip("[]").split(",")]
        elif key not in EVALUATE_KEYS:
            hint = suggest(key, [*EVALUATE_KEYS, *built_ins("shift"), CORRUPTED])
            raise UserError(f"evaluate takes test conditions, and '{key}' is not one. {hint}")
        elif not isinstance(values := parse_word(word).values, list) or len(values) > 1:
            raise UserError(f"{word}: give one value")
        else:
            changes[key] = values[0]
    return changes, shifts


def _level(key: str, text: str) -> float:
    shift = built_ins("shift").get(key)
    limit = shift.facts.get("limit", 1) if shift else 0
    with contextlib.suppress(ValueError):
        if 0 < (found := level(text)) < limit or (not shift and found in SEVERITIES):
            return found
    if not shift:
        raise UserError(f"{key}={text}: give severities from 1 to 5")
    raise UserError(f"{key}={text}: must be above 0 and below {limit:g}. {shift.summary}")
