"""Closed-form worst-case risks of linear models, over all of R^d.

The squared loss is under order 2 and the margin losses (logistic, hinge) under order 1.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from wdro_bench.errors import UserError
from wdro_bench.objective.norms import conjugate
from wdro_bench.theory import inputs
from wdro_bench.theory.geometry import power_mean
from wdro_bench.theory.inputs import Floats

LOSSES = ("squared", "logistic", "hinge")
SHIFTS = ("covariate", "joint")


@dataclass(frozen=True)
class LinearWorstCase:
    theta: Floats
    intercept: float
    value: float
    """The worst-case risk."""
    risk: float
    """The plain risk."""
    multiplier: float
    """The optimal λ for the cost ‖·‖² (squared loss) or ‖·‖ (margin losses)."""


class LinearProblem:
    """Checked data, loss and ball."""

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        loss: str,
        radius: float,
        norm: float,
        shift: str,
        weights: ArrayLike | None,
    ) -> None:
        self.X = inputs.as_points("X", X)
        self.y = inputs.as_vector("y", y, len(self.X), "row of X")
        inputs.check_choice("loss", loss, LOSSES)
        inputs.check_choice("shift", shift, SHIFTS)
        self.loss, self.joint = loss, shift == "joint"
        if loss != "squared" and self.joint:
            raise UserError(
                f"shift='joint' needs loss='squared': the {loss} loss keeps labels fixed"
            )
        if loss != "squared" and not (np.abs(self.y) == 1).all():
            raise UserError(
                f"y must be -1 or +1 for the {loss} loss; for 0/1 labels pass 2 * y - 1"
            )
        self.weights = inputs.as_weights("weights", weights, len(self.X))
        self.radius = inputs.as_number("radius", radius)
        self.dual_norm = conjugate(inputs.as_exponent("norm", norm))

    def worst_case(self, theta: Floats, intercept: float) -> LinearWorstCase:
        exposed = np.abs(np.append(theta, float(self.joint)))
        slope = power_mean(exposed, np.ones_like(exposed), self.dual_norm)
        scores = self.X @ theta + intercept
        if self.loss == "squared":
            risk = float(self.weights @ (scores - self.y) ** 2)
            pull = slope * math.sqrt(risk)
            multiplier = slope**2 + (pull / self.radius if self.radius else pull and math.inf)
            value = risk + 2 * self.radius * pull + (self.radius * slope) ** 2
            return LinearWorstCase(theta, intercept, value, risk, multiplier)
        margins = self.y * scores
        losses = np.maximum(0, 1 - margins) if self.loss == "hinge" else np.logaddexp(0, -margins)
        risk = float(self.weights @ losses)
        return LinearWorstCase(theta, intercept, risk + self.radius * slope, risk, slope)


def linear_worst_case(
    X: ArrayLike,
    y: ArrayLike,
    theta: ArrayLike,
    *,
    loss: str,
    radius: float,
    norm: float = 2,
    shift: str = "covariate",
    weights: ArrayLike | None = None,
    intercept: float = 0.0,
) -> LinearWorstCase:
    """The exact worst-case risk of the score X @ theta + intercept.

    `loss` is "squared" (a W_2 ball), or "logistic" or "hinge" (a W_1 ball, y = ±1). With
    `shift="joint"`, for the squared loss, the targets move as well as X.
    """
    problem = LinearProblem(X, y, loss, radius, norm, shift, weights)
    theta = inputs.as_vector("theta", theta, problem.X.shape[1], "column of X")
    return problem.worst_case(theta, inputs.as_number("intercept", intercept, -math.inf))
