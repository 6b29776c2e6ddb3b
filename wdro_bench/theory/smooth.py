"""Lower and upper bounds on the true worst-case risk of a differentiable loss over R^d."""

import math
from dataclasses import dataclass, field, replace
from functools import partial, reduce

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wdro_bench.seeds import stream
from wdro_bench.theory import dual, inputs
from wdro_bench.theory.first_order import Ball
from wdro_bench.theory.inner import CLIMB_STEPS, InnerProblem
from wdro_bench.theory.landscape import Landscape, LossFunction, Probe

ROUNDS = 60
RECENT_PROBES = 6
# The search stops when the bounds agree to GAP, as a share of the rise in risk. It settles for up
# to ROUGH_GAP where the climbs themselves end short of that, as they do on a kink.
GAP, ROUGH_GAP = 1e-9, 1e-4


@dataclass(frozen=True)
class SmoothWorstCase:
    lower: float
    """The risk of a distribution in the ball: always a true lower bound."""
    upper: float
    """The dual's value: a true upper bound if `certified`, else if no higher peak was missed."""
    certified: bool
    multiplier: float
    """The λ of `upper`, for the cost ‖·‖^p."""
    points: Tensor = field(repr=False)
    """The distribution of `lower`: the n moved points, then the other part of any split one."""
    weights: Tensor = field(repr=False)
    sources: Tensor = field(repr=False)
    """The original point that each row of `points` came from."""


def smooth_worst_case(
    h: LossFunction,
    points: ArrayLike | Tensor,
    *,
    radius: float,
    p: float = 2,
    norm: float = 2,
    weights: ArrayLike | None = None,
    smoothness: float | None = None,
    restarts: int = 6,
    seed: int = 0,
) -> SmoothWorstCase:
    """Bracket the worst-case risk of h, a torch function from (n, d) to (n,), row by row.

    `smoothness` is a Lipschitz constant of ∇h in ℓ2. It certifies the upper bound when
    p = norm = 2 and it is below twice the multiplier. Otherwise the dual's inner problem is
    searched from `restarts` random starts drawn from `seed`.
    """
    ball, landscape = Ball.checked(radius, p, norm), Landscape(h, points, weights)
    if smoothness is not None:
        smoothness = inputs.as_number("smoothness", smoothness)
    restarts = inputs.as_count("restarts", restarts, 0)
    rng = stream(inputs.as_count("seed", seed, 0), "restarts")
    if ball.radius == 0:
        risk, origin = landscape.risk, landscape.origin
        multiplier = ball.multiplier(ball.moment(origin.gradients, landscape.weights))
        certified = smoothness is not None and ball.p == ball.norm == 2
        stay = Mixture(risk, 0, origin, origin, torch.zeros_like(origin.losses))
        return SmoothWorstCase(risk, risk, certified, multiplier, *stay.support(landscape))

    moved = _fixed_point(landscape, ball)
    price = ball.price(ball.moment(moved.gradients, landscape.weights))
    inner = InnerProblem(landscape, ball, price, negligible=price * GAP / 100)
    restarts = 0 if inner.is_concave(smoothness) else restarts
    mixture, inner, best = _close_gap(inner, moved, restarts, rng)
    certified = inner.is_concave(smoothness)
    if smoothness is not None and certified:
        upper = inner.dual_value(best) + landscape.mean(inner.proven_headroom(best, smoothness))
    else:
        upper, inner = _estimate_upper(inner, best, mixture.dear)
    multiplier = dual.multiplier_of(inner.price, ball.radius, ball.p)
    return SmoothWorstCase(
        mixture.value, max(upper, mixture.value), certified, multiplier, *mixture.support(landscape)
    )


@dataclass(frozen=True)
class Mixture:
    """A distribution in the ball: `share` of each point moves to `dear`, the rest to `cheap`."""

    value: float
    price: float
    cheap: Probe
    dear: Probe
    share: Tensor

    def support(self, landscape: Landscape) -> tuple[Tensor, Tensor, Tensor]:
        whole = self.share == 1
        split = ((self.share > 0) & ~whole).nonzero()[:, 0]
        first = landscape.moved(self.dear.where(whole, self.cheap).moves)
        kept = landscape.weights * (1 - self.share.where(~whole, 0))
        return (
            torch.cat([first, landscape.moved(self.dear.moves)[split]]),
            torch.cat([kept, (landscape.weights * self.share)[split]]),
            torch.cat([torch.arange(len(first)), split]),
        )


def _fixed_point(landscape: Landscape, ball: Ball) -> Probe:
    """Move every point whole, until each move lies along the gradient at its end (KKT)."""
    probe, step = landscape.origin, 1.0
    for _ in range(CLIMB_STEPS):
        target = ball.steepest_moves(probe.gradients, landscape.weights)
        promise = step * landscape.mean((probe.gradients * (target - probe.moves)).sum(1))
        if promise <= landscape.precision * landscape.mean(probe.losses.abs()):
            break
        trial = landscape.probe(probe.moves.lerp(target, step))
        gain = landscape.mean(trial.losses - probe.losses)
        probe = trial if gain > 0 else probe
        step = min(1, 1.5 * step) if gain > promise / 3 else step / 2
    return probe


def _best_mixture(inner: InnerProblem, probes: list[Probe]) -> Mixture:
    """The exact worst case over the moves found so far. The first probe is the origin."""
    costs = torch.stack([inner.costs(probe) for probe in probes], 1).numpy()
    losses = torch.stack([probe.losses for probe in probes], 1).numpy()
    stay = dual.best_options(costs[:, :1], losses[:, :1], 0)
    weights = inner.landscape.weights.numpy()
    best = dual.allocate(partial(dual.best_options, costs, losses), stay, weights, budget=1)

    def gather(options: inputs.Indices) -> Probe:
        chosen = probes[0]
        for index in np.unique(options):
            chosen = probes[index].where(torch.from_numpy(options == index), chosen)
        return chosen

    share = torch.from_numpy(best.share)
    return Mixture(best.value, best.price, gather(best.cheap), gather(best.dear), share)


def _close_gap(
    inner: InnerProblem, moved: Probe, restarts: int, rng: np.random.Generator
) -> tuple[Mixture, InnerProblem, Probe]:
    """Column generation: mix the known moves, then seek better ones at the mixture's price.

    Gives the best mixture, and the last inner problem with its best moves.
    """
    landscape, origin = inner.landscape, inner.landscape.origin
    recent, stuck = [moved], False
    mixture = _best_mixture(inner, [origin, moved])

    def is_closed(best: Probe) -> bool:
        noise = 64 * landscape.precision * landscape.mean(best.losses.abs())
        rise = mixture.value - landscape.risk
        allowed = np.clip(landscape.mean(inner.headroom(best)), GAP * rise, ROUGH_GAP * rise)
        return inner.dual_value(best) - mixture.value <= allowed + noise

    for round_ in range(ROUNDS):
        inner = replace(inner, price=mixture.price) if round_ else inner
        best = reduce(inner.better, map(inner.climb, [mixture.cheap, mixture.dear]), origin)
        # Restarts are dear, so wait until climbing from the known moves has nothing more to give.
        if searched := is_closed(best) or stuck or round_ == ROUNDS - 1:
            best = inner.search(best, restarts, rng)
        recent = [*recent[1 - RECENT_PROBES :], best]
        closed = is_closed(best)
        mixture = _best_mixture(inner, [origin, mixture.cheap, mixture.dear, *recent])
        stuck = math.isclose(mixture.price, inner.price, rel_tol=1e-13)
        if closed or (stuck and searched):
            break
    return mixture, inner, best


def _estimate_upper(inner: InnerProblem, best: Probe, dear: Probe) -> tuple[float, InnerProblem]:
    """The dual's value, at a price raised until no point would run past the edge of the search.

    A loss that grows like the cost needs a hair more. One that grows faster needs a multiple, and
    has no finite worst case.
    """
    landscape = inner.landscape
    escapes = inner.escape_prices(best).maximum(inner.escape_prices(dear))
    needed = float(escapes[landscape.weights > 0].max())
    if needed > 1.001 * inner.price > 0:
        return math.inf, replace(inner, price=math.inf)
    if needed > inner.price:
        inner = replace(inner, price=needed)
        best = inner.better(inner.climb(best), inner.climb(landscape.origin))
    return inner.dual_value(best) + landscape.mean(inner.headroom(best)), inner
