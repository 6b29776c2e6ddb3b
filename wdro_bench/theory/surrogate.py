"""The robust surrogate φ_λ(z) = sup h(z') − λ·½‖z' − z‖₂², on which WRM trains."""

import math
from dataclasses import dataclass, field

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wdro_bench.errors import UserError
from wdro_bench.theory.first_order import Ball
from wdro_bench.theory.inner import InnerProblem
from wdro_bench.theory.inputs import as_number
from wdro_bench.theory.landscape import Landscape, LossFunction


@dataclass(frozen=True)
class RobustSurrogate:
    value: float
    """The mean of φ_λ; infinite if a point runs away."""
    first_order: float
    """Its approximation, the mean of h + ‖∇h‖₂² / (2λ)."""
    budget: float
    """ρ̂, the mean cost ½‖·‖₂² of the moves."""
    radius: float
    """sqrt(2ρ̂), the W_2 radius at which λ is the optimal multiplier."""
    worst_case: float
    """λρ̂ + `value`: the worst-case risk at `radius` if `certified`, else a lower bound on it."""
    certified: bool
    """Whether `smoothness` is below λ, so that the maxima found are global."""
    values: Tensor = field(repr=False)
    """φ_λ at each point."""
    points: Tensor = field(repr=False)
    """The maximisers. The gradient of h's parameters there is the gradient of φ_λ."""


def robust_surrogate(
    h: LossFunction,
    points: ArrayLike | Tensor,
    *,
    multiplier: float,
    weights: ArrayLike | None = None,
    smoothness: float | None = None,
) -> RobustSurrogate:
    """φ_λ at λ = `multiplier`, by ascent from each point (Sinha et al., 2017).

    `smoothness` is a Lipschitz constant of ∇h in ℓ2.
    """
    multiplier = as_number("multiplier", multiplier)
    if multiplier == 0:
        raise UserError("multiplier must be above 0: at 0 every move is free")
    if smoothness is not None:
        smoothness = as_number("smoothness", smoothness)
    landscape = Landscape(h, points, weights)
    squared_slope = landscape.mean(landscape.origin.gradients.square().sum(1))
    # Any unit of length gives the same problem; this one is the size of the first-order moves.
    unit = math.sqrt(squared_slope) / multiplier or 1.0
    inner = InnerProblem(landscape, Ball(unit, 2, 2), price=multiplier * unit**2 / 2)
    best = inner.climb(landscape.origin)
    values = inner.payoff(best).where(inner.escape_prices(best) <= inner.price, torch.inf)
    certified = inner.is_concave(smoothness)
    if smoothness is not None and certified:
        values = values + inner.proven_headroom(best, smoothness)
    budget = landscape.mean(best.moves.square().sum(1)) / 2
    return RobustSurrogate(
        value=landscape.mean(values),
        first_order=landscape.risk + squared_slope / (2 * multiplier),
        budget=budget,
        radius=math.sqrt(2 * budget),
        worst_case=multiplier * budget + landscape.mean(values),
        certified=certified,
        values=values,
        points=landscape.moved(best.moves),
    )
