"""Theorems 1 and 4: how fast eq. (7) and eq. (8) approach the true worst-case risk."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from wdro_bench.errors import UserError
from wdro_bench.theory import inputs
from wdro_bench.theory.first_order import first_order_worst_case
from wdro_bench.theory.smooth import smooth_worst_case

POINTS = ((0.2, -0.4), (-0.7, 0.5), (1.0, 0.3), (-0.1, -0.9))
# The Hessian is [[a, 1], [1, b]] with |a| ≤ 1 and |b| ≤ 2; this is its largest possible eigenvalue.
SMOOTHNESS = (3 + math.sqrt(5)) / 2
# Each perturbation has size β = α^power.
PERTURBATIONS = {"eq. (8), β = α": 1.0, "eq. (8), β = α^1.5": 1.5, "eq. (8), β = α²": 2.0}
PREDICTED_SLOPES = {"plain risk": 1.0, "eq. (7)": 2.0} | {
    name: min(power, 2.0) for name, power in PERTURBATIONS.items()
}
# An error counts only if it is this many times the uncertainty of the true value.
MARGIN = 100


def wavy_loss(z: Tensor) -> Tensor:
    """Smooth, and neither convex nor concave."""
    return torch.sin(z[:, 0]) + z[:, 0] * z[:, 1] + torch.cos(2 * z[:, 1]) / 2


def approximation_errors(orders: Sequence[float], radii: Sequence[float]) -> pd.DataFrame:
    """A row per order, radius and estimate, with its error and that error's slope in the radius."""
    orders = sorted({inputs.as_number("p", p, 2, infinite=True) for p in orders})
    radii = sorted({inputs.as_number("radii", radius) for radius in radii}, reverse=True)
    if len(radii) < 2 or not 0 < radii[-1] < radii[0] <= 1:
        raise UserError("radii must hold two or more different values above 0 and at most 1")
    rows = pd.DataFrame([row for p in orders for radius in radii for row in _errors_at(p, radius)])
    return rows.assign(slope=log_slopes(rows, ["p", "estimate"], "radius", "error"))


def _errors_at(p: float, radius: float) -> list[dict[str, object]]:
    truth = smooth_worst_case(wavy_loss, POINTS, radius=radius, p=p, smoothness=SMOOTHNESS)
    linearised = first_order_worst_case(wavy_loss, POINTS, radius=radius, p=p)
    estimates = {"plain risk": linearised.risk, "eq. (7)": linearised.value}
    for name, power in PERTURBATIONS.items():
        # Downhill by β each: moves in random directions would largely cancel.
        downhill = first_order_worst_case(
            lambda z: -wavy_loss(z), POINTS, radius=radius**power, p=math.inf
        ).points
        estimates[name] = first_order_worst_case(wavy_loss, downhill, radius=radius, p=p).value
    errors = {name: abs(value - truth.lower) for name, value in estimates.items()}
    uncertainty = max(truth.upper - truth.lower, math.ulp(truth.lower))
    if MARGIN * uncertainty > min(errors.values()):
        raise UserError(
            f"radii: at {radius:g} with p = {p:g} the true worst case is known to "
            f"{uncertainty:.1e}, too coarse to measure an error of {min(errors.values()):.1e}. "
            "Try radii between 1e-6 and 1."
        )
    shared = {"lower": truth.lower, "upper": truth.upper, "certified": truth.certified}
    return [
        {"p": p, "radius": radius, "estimate": name, "value": value, **shared}
        | {"error": errors[name], "predicted_slope": PREDICTED_SLOPES[name]}
        for name, value in estimates.items()
    ]


def log_slopes(rows: pd.DataFrame, series: list[str], x: str, y: str) -> pd.Series:
    """For each row, the least-squares slope of log y in log x over the rows of its series."""
    return rows.groupby(series)[y].transform(
        lambda values: np.polyfit(np.log(rows.loc[values.index, x]), np.log(values), 1)[0]
    )
