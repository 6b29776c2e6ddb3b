"""Eq. (7) of Kwon et al. (2020): the exact worst case of the linearised loss."""

import math
from dataclasses import dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wdro_bench.objective.norms import conjugate, gradient_moment, steepest, vector_norm
from wdro_bench.theory import inputs
from wdro_bench.theory.dual import multiplier_of
from wdro_bench.theory.landscape import Landscape, LossFunction


@dataclass(frozen=True)
class Ball:
    """A Wasserstein ball of order p over the ground norm ℓ_norm."""

    radius: float
    p: float
    norm: float

    @classmethod
    def checked(cls, radius: float, p: float, norm: float) -> "Ball":
        order, index = inputs.as_exponent("p", p), inputs.as_exponent("norm", norm)
        return cls(inputs.as_number("radius", radius), order, index)

    def moment(self, gradients: Tensor, weights: Tensor) -> float:
        return float(gradient_moment(gradients, self.p, self.norm, weights))

    def steepest_moves(self, gradients: Tensor, weights: Tensor) -> Tensor:
        """The moves within the ball that raise the linearised loss most."""
        slopes = vector_norm(gradients, conjugate(self.norm)) * (weights > 0)
        if slopes.max() == 0:
            return torch.zeros_like(gradients)
        # At p = 1 the power is infinite, and only the steepest points move.
        lengths = (slopes / slopes.max()) ** (conjugate(self.p) - 1)
        size = vector_norm((lengths * weights ** (1 / self.p))[None], self.p)
        return (self.radius * lengths / size)[:, None] * steepest(gradients, self.norm)

    def price(self, moment: float) -> float:
        """The KKT multiplier of the cost (length / radius)^p, given G at the moved points."""
        return self.radius * moment / self.p

    def multiplier(self, moment: float) -> float:
        """The same for the cost length^p."""
        return multiplier_of(moment / self.p, self.radius, self.p - 1)

    @property
    def is_bottleneck(self) -> bool:
        return self.p == math.inf


@dataclass(frozen=True)
class FirstOrderWorstCase:
    value: float
    """risk + radius · gradient_moment: neither an upper nor a lower bound on the worst case."""
    risk: float
    gradient_moment: float
    multiplier: float
    """The optimal λ for the cost ‖·‖^p. For the cost ½‖·‖², double it."""
    points: Tensor = field(repr=False)
    """Where the points move to, which is the worst case of the linearised loss."""


def first_order_worst_case(
    h: LossFunction,
    points: ArrayLike | Tensor,
    *,
    radius: float,
    p: float = 2,
    norm: float = 2,
    weights: ArrayLike | None = None,
) -> FirstOrderWorstCase:
    """Eq. (7) for a torch function h from (n, d) to (n,); at perturbed points, eq. (8)."""
    ball, landscape = Ball.checked(radius, p, norm), Landscape(h, points, weights)
    gradients = landscape.origin.gradients
    moment = ball.moment(gradients, landscape.weights)
    return FirstOrderWorstCase(
        value=landscape.risk + ball.radius * moment,
        risk=landscape.risk,
        gradient_moment=moment,
        multiplier=ball.multiplier(moment),
        points=landscape.moved(ball.steepest_moves(gradients, landscape.weights)),
    )
