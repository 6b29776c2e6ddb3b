"""Checks that turn a caller's array-likes and numbers into what the solvers work on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from wdro_bench.errors import UserError, suggest

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]


def as_array(name: str, values: ArrayLike) -> Floats:
    if isinstance(values, torch.Tensor):
        values = values.detach().to("cpu", torch.promote_types(values.dtype, torch.float64))
    try:
        array = np.asarray(values)
        if np.iscomplexobj(array):
            raise TypeError("they are complex")
        array = array.astype(np.float64, copy=False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must be a rectangular array of real numbers: {error}") from error
    if not np.isfinite(array).all():
        raise UserError(f"{name} contains NaN or infinity; every entry must be finite")
    return array


def as_points(name: str, values: ArrayLike) -> Floats:
    """An (n, d) array. A flat list is n points on a line."""
    array = as_array(name, values)
    if array.ndim not in (1, 2) or array.size == 0:
        raise UserError(f"{name} must have shape (n, d) or (n,) with n, d >= 1, not {array.shape}")
    return array.reshape(len(array), -1)


def as_point_sets(**sets: ArrayLike) -> tuple[Floats, Floats]:
    """Two named sets of points in the same space."""
    first, second = (as_points(name, values) for name, values in sets.items())
    if first.shape[1] != second.shape[1]:
        raise UserError(
            f"{' and '.join(sets)} must have the same number of columns, "
            f"not {first.shape[1]} and {second.shape[1]}"
        )
    return first, second


def as_vector(name: str, values: ArrayLike, length: int, per: str) -> Floats:
    array = as_array(name, values)
    if array.shape != (length,):
        raise UserError(f"{name} must have shape ({length},), one per {per}, not {array.shape}")
    return array


def as_weights(name: str, values: ArrayLike | None, length: int) -> Floats:
    """Weights scaled to sum to one; uniform for None."""
    weights = np.ones(length) if values is None else as_vector(name, values, length, "point")
    if weights.min() < 0 or weights.max() == 0:
        raise UserError(f"{name} must not be negative or all zero; the least is {weights.min():g}")
    weights = weights / weights.max()
    return weights / weights.sum()


def as_number(name: str, value: Any, least: float = 0, *, infinite: bool = False) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, RuntimeError):
        number = math.nan
    if not (number >= least and (infinite or math.isfinite(number))):
        kind = "a number" if infinite else "a finite number"
        bound = f" of at least {least:g}" if math.isfinite(least) else ""
        raise UserError(f"{name} must be {kind}{bound}, not {value!r}")
    return number


def as_exponent(name: str, value: Any) -> float:
    """A Wasserstein order or a norm's index: 1 to infinity."""
    return as_number(name, value, 1, infinite=True)


def as_count(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def check_choice(name: str, value: str, valid: Sequence[str]) -> None:
    if str(value) not in valid:
        raise UserError(f"unknown {name} {value!r}. {suggest(str(value), valid)}")


def check_size(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise UserError(f"{name}: {size:,} {unit}, above the limit of {limit:,}. Use a subset.")
