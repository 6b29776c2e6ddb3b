"""Argument checks for those who build an objective in their own code."""

from wdro_bench.errors import UserError


def at_least(low: float, high: float = float("inf"), **named: float) -> float:
    """The one named value as a float, if it lies in [low, high]."""
    ((name, value),) = named.items()
    if not low <= value <= high:
        limit = f"at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise UserError(f"{name}={value}: must be {limit}")
    return float(value)
