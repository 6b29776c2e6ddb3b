"""The dual's inner problem: for each point, maximise h − price · (length of the move / radius)^p.

At p = ∞ moves are free within the radius and forbidden beyond it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wdro_bench.objective.norms import steepest, vector_norm
from wdro_bench.theory.dual import relative_cost
from wdro_bench.theory.first_order import Ball
from wdro_bench.theory.landscape import Landscape, Probe

CLIMB_STEPS = 200
# Enough to tell which peak a restart is on; only the best is climbed to the top.
RESTART_STEPS = 40
DRAWS_PER_RESTART = 8
# No move is longer than this many times `span`. A loss that still pays there may be unbounded.
REACH = 1e6


@dataclass(frozen=True)
class InnerProblem:
    landscape: Landscape
    ball: Ball
    price: float
    negligible: float = 0
    """A climb ends when a step promises less than this on average."""

    @cached_property
    def span(self) -> float:
        """The scale of the search: the data's extent, or the most one typical point can move."""
        points, ball = self.landscape.points, self.ball
        extent = float(vector_norm(points - points.mean(0), ball.norm).max())
        return max(extent, ball.radius * len(points) ** (1 / ball.p))

    def costs(self, probe: Probe) -> Tensor:
        if self.ball.is_bottleneck:
            return torch.zeros_like(probe.losses)
        lengths = vector_norm(probe.moves, self.ball.norm).numpy()
        return torch.from_numpy(relative_cost(lengths, self.ball.radius, self.ball.p))

    def payoff(self, probe: Probe) -> Tensor:
        return probe.losses - self.price * self.costs(probe)

    def dual_value(self, best: Probe) -> float:
        return self.price + self.landscape.mean(self.payoff(best))

    def better(self, first: Probe, second: Probe) -> Probe:
        return second.where(self.payoff(second) > self.payoff(first), first)

    def aim(self, probe: Probe, directions: Tensor) -> tuple[Tensor, Tensor]:
        """The best moves along `directions` if h were linear, and the gain they promise."""
        radius, p, norm = self.ball.radius, self.ball.p, self.ball.norm
        lengths = vector_norm(probe.moves, norm)
        slopes = (probe.gradients * directions).sum(1).clamp_min(0)
        pull = (radius * slopes / (self.price * p)).nan_to_num(0)
        if self.ball.is_bottleneck:
            wanted = torch.full_like(lengths, radius)
        elif p == 1:
            # The linear model says all or nothing here, so scale the move by how well it pays.
            wanted = pull * lengths.where((lengths > 0) | (pull <= 1), radius)
        else:
            wanted = radius * pull ** (1 / (p - 1))
        wanted = wanted.minimum(2 * lengths + radius).clamp_max(REACH * self.span)
        moves = wanted[:, None] * directions
        rise = (probe.gradients * (moves - probe.moves)).sum(1)
        promise = rise - self.price * (self.costs(probe._replace(moves=moves)) - self.costs(probe))
        return moves, promise.clamp_min(0)

    def climb(self, probe: Probe, most_steps: int = CLIMB_STEPS) -> Probe:
        """Conditional-gradient ascent to a local maximum, with a step length for each point.

        The steepest direction in ℓ1 or ℓ∞ is a corner, and would zigzag to a maximum on a face. So
        there every other step turns only part of the way towards it.
        """
        norm, landscape = self.ball.norm, self.landscape
        kinds = 2 if norm in (1, math.inf) else 1
        sizes, payoff, idle = probe.losses.new_ones(kinds, len(probe.losses)), self.payoff(probe), 0
        for count in range(most_steps):
            kind = count % kinds
            turn = _turned(probe, sizes[kind], norm) if kind else steepest(probe.gradients, norm)
            target, promise = self.aim(probe, turn)
            steps = sizes[kind].clamp_max(1)
            promise = steps * promise
            resolved = (promise <= 4 * landscape.precision * probe.losses.abs()).all()
            idle = idle + 1 if resolved or landscape.mean(promise) < self.negligible else 0
            if idle == kinds:
                break
            trial = landscape.probe(probe.moves.lerp(target, steps[:, None]))
            gain = self.payoff(trial) - payoff
            probe, payoff = trial.where(gain > 0, probe), payoff + gain.where(gain > 0, 0)
            # The top of the parabola through the promised slope and the gain that came of it.
            factor = (0.5 / (1 - gain / promise).clamp_min(0)).nan_to_num(1)
            sizes[kind] = (sizes[kind] * factor.clamp(0.1, 4)).clamp_max(1e6 if kind else 1)
        return probe

    def search(self, best: Probe, restarts: int, rng: np.random.Generator) -> Probe:
        """Improve on `best` by climbing from random moves, each restart at a greater length."""
        ball, origin = self.ball, self.landscape.origin
        longest = ball.radius if ball.is_bottleneck else 4 * self.span
        for length in np.geomspace(ball.radius, longest, restarts):
            start = origin._replace(losses=origin.losses - math.inf)
            for draw in range(DRAWS_PER_RESTART):
                noise = torch.from_numpy(rng.standard_normal(origin.moves.shape))
                # In many dimensions a random direction is nearly flat, so try uphill as well.
                direction = steepest(noise if draw else best.gradients, ball.norm)
                scale = length * rng.uniform(0.5, 1)
                start = self.better(start, self.landscape.probe(scale * direction))
            best = self.better(best, self.climb(start, RESTART_STEPS))
        return self.climb(best)

    def headroom(self, probe: Probe) -> Tensor:
        """An estimate of what is left to gain near `probe`; zero at a local maximum."""
        return self.aim(probe, steepest(probe.gradients, self.ball.norm))[1]

    def is_concave(self, smoothness: float | None) -> bool:
        euclidean = self.ball.p == self.ball.norm == 2
        # The margin keeps rounding from certifying a tie.
        return euclidean and smoothness is not None and self.stiffness > smoothness * (1 + 1e-12)

    @property
    def stiffness(self) -> float:
        """The curvature of the price term at p = norm = 2."""
        return 2 * self.price / self.ball.radius / self.ball.radius

    def proven_headroom(self, probe: Probe, smoothness: float) -> Tensor:
        """The most that any move can gain over `probe`, by strong concavity."""
        self.landscape.check_smoothness(probe, smoothness)
        residual = probe.gradients - self.stiffness * probe.moves
        return residual.square().sum(1) / (2 * (self.stiffness - smoothness))

    def escape_prices(self, probe: Probe) -> Tensor:
        """For points at the edge of the search, the price that would stop them; else zero."""
        lengths = vector_norm(probe.moves, self.ball.norm)
        outward = (probe.gradients * probe.moves).sum(1) / (self.ball.p * self.costs(probe))
        return outward.where(lengths > REACH * self.span / 4, 0)


def _turned(probe: Probe, sizes: Tensor, norm: float) -> Tensor:
    """The moves' directions, pushed along the gradient and projected on the ℓ1 or ℓ∞ unit ball."""
    direction = (probe.moves / vector_norm(probe.moves, norm)[:, None]).nan_to_num(0)
    push = (probe.gradients / vector_norm(probe.gradients, math.inf)[:, None]).nan_to_num(0)
    pushed = direction + sizes.clamp_min(1)[:, None] * push
    if norm == math.inf:
        return pushed.clamp(-1, 1)
    largest_first = pushed.abs().sort(1, descending=True).values
    excess = (largest_first.cumsum(1) - 1) / torch.arange(1, pushed.shape[1] + 1)
    return pushed.sign() * (pushed.abs() - excess.amax(1, keepdim=True).clamp_min(0)).clamp_min(0)
