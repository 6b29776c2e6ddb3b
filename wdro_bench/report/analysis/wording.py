"""Numbers and settings as a reader sees them."""

import re
from collections.abc import Iterable

from wdro_bench.records import SALT_PEPPER, Condition, level_title
from wdro_bench.report.analysis.stats import Summary
from wdro_bench.report.formats.table import NOTHING, Value

LISTED = 6


def show(value: Value) -> str:
    """A setting as it would be typed."""
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def value_order(value: Value) -> tuple[int, float | str]:
    if value is None:
        return 0, 0
    return (2, value) if isinstance(value, str) else (1, value)


def listing(items: Iterable[str]) -> str:
    """The distinct items, cut short where there are many."""
    distinct = list(dict.fromkeys(items))
    if len(distinct) > LISTED + 1:
        return f"{', '.join(distinct[:LISTED])} and {len(distinct) - LISTED} more"
    return ", ".join(distinct)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(numbers: Iterable[int]) -> str:
    ordered = sorted(set(numbers))
    return f"{ordered[0]}–{ordered[-1]}" if len(ordered) > 1 else "".join(map(str, ordered))


def fixed(number: float | None, spec: str) -> str:
    return NOTHING if number is None else format(number, "z" + spec).replace("-", "−")


def signed(number: float) -> str:
    return f"{number:+z.2f}".replace("-", "−")


def interval_text(interval: tuple[float, float] | None) -> str:
    return " to ".join(map(signed, interval)) if interval else NOTHING


def difference_fields(gap: float | None, interval: tuple[float, float] | None) -> dict[str, Value]:
    low, high = interval or (None, None)
    return {"difference": gap, "low": low, "high": high}


def p_text(p: float | None) -> str:
    return "<0.0001" if p is not None and p < 0.0001 else fixed(p, ".4f")


def mean_and_sd(summary: Summary) -> str:
    """`± 0.0` is kept for runs that agree exactly."""
    mean, sd, _ = summary
    if sd is None:
        return fixed(mean, ".1f")
    return f"{fixed(mean, '.1f')} ± {sd:{'.1g' if 0 < sd < 0.05 else '.1f'}}"


def precise_mean_and_sd(summary: Summary) -> str:
    """For losses and norms, whose scale varies."""
    return fixed(summary.mean, ".4g") + ("" if summary.sd is None else f" ± {summary.sd:.2g}")


def condition_title(condition: Condition) -> str:
    seed = "" if condition.noise_seed is None else f" (noise seed {condition.noise_seed})"
    split = "" if condition.split == "test" else f" ({condition.split})"
    return level_title(condition.shift, condition.level) + seed + split


def shift_title(shift: str) -> str:
    return "salt-and-pepper noise" if shift == SALT_PEPPER else shift


def shift_file_name(shift: str) -> str:
    """Safe as a file name and a LaTeX label, and different for different shifts."""
    return "accuracy_" + re.sub(r"[^a-z0-9_]", lambda match: f"-{ord(match[0]):x}-", shift)
