"""The exact worst-case risk when mass may move only to a finite set of candidates."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from wdro_bench.errors import UserError
from wdro_bench.theory import dual, inputs
from wdro_bench.theory.geometry import DistancesTo, power_mean
from wdro_bench.theory.inputs import Floats

MAX_PAIRS = 500_000_000
BLOCK_PAIRS = 2**18
BLOCK_ROWS = 64
# A candidate meant to lie exactly at the radius may compute as a hair beyond it.
ROUNDING = 1 + 1e-12


@dataclass(frozen=True)
class DiscreteWorstCase:
    value: float
    multiplier: float
    """The optimal λ for the cost ‖·‖^p; 0 at p = ∞, which has no budget to price."""
    sparse_plan: csr_array = field(repr=False)
    """The mass that each point sends to each candidate. At most one point is split."""

    @cached_property
    def plan(self) -> Floats:
        """`sparse_plan` as a dense (points, candidates) array."""
        return self.sparse_plan.toarray()


Shortlist = tuple[inputs.Indices, Floats]
"""For a block of points, the candidates worth moving to, nearest first, and their costs."""


def discrete_worst_case(
    points: ArrayLike,
    candidates: ArrayLike,
    losses: ArrayLike,
    *,
    radius: float,
    p: float = 2,
    norm: float = 2,
    weights: ArrayLike | None = None,
) -> DiscreteWorstCase:
    """The largest mean loss of a distribution on `candidates` within W_p `radius` of `points`.

    `losses` has one entry per candidate. Include the points among the candidates, so that every
    radius is feasible.
    """
    points, candidates = inputs.as_point_sets(points=points, candidates=candidates)
    losses = inputs.as_vector("losses", losses, len(candidates), "candidate")
    radius = inputs.as_number("radius", radius)
    p, norm = inputs.as_exponent("p", p), inputs.as_exponent("norm", norm)
    weights = inputs.as_weights("weights", weights, len(points))
    inputs.check_size("points and candidates", len(points) * len(candidates), MAX_PAIRS, "pairs")

    massive = np.flatnonzero(weights)
    shortlists, nearest = _shortlists(points[massive], candidates, losses, radius, p, norm)
    if (needed := power_mean(nearest, weights[massive], p)) > radius * ROUNDING:
        raise UserError(
            f"radius {radius:g} reaches no distribution on the candidates; the nearest is "
            f"{needed:g} away. Raise radius, or add the points to candidates."
        )
    best = _allocate(shortlists, losses, weights[massive], budget=1.0 if radius else 0.0)
    mass = np.tile(weights[massive], 2) * np.concatenate([1 - best.share, best.share])
    ends = np.tile(massive, 2), np.concatenate([best.cheap, best.dear])
    plan = csr_array((mass, ends), shape=(len(points), len(candidates)))
    plan.eliminate_zeros()
    return DiscreteWorstCase(best.value, dual.multiplier_of(best.price, radius or 1, p), plan)


def _shortlists(
    points: Floats, candidates: Floats, losses: Floats, radius: float, p: float, norm: float
) -> tuple[list[Shortlist], Floats]:
    """Drop each candidate that one of higher loss is no farther than; few usually remain.

    Also gives each point's distance to its nearest candidate.
    """
    by_loss = np.argsort(-losses, kind="stable")
    distances_from = DistancesTo(candidates[by_loss], norm)
    rows = max(BLOCK_ROWS, BLOCK_PAIRS // len(candidates))
    shortlists, nearest = [], []
    for start in range(0, len(points), rows):
        distances = distances_from(points[start : start + rows])
        nearest.append(distances.min(1))
        if p == math.inf:
            columns = (distances <= radius * ROUNDING).argmax(1, keepdims=True)
            costs = np.zeros(columns.shape)
        else:
            columns = _record_lows(distances)
            costs = dual.relative_cost(np.take_along_axis(distances, columns, 1), radius or 1, p)
        shortlists.append((by_loss[columns], costs))
    return shortlists, np.concatenate(nearest)


def _record_lows(distances: Floats) -> inputs.Indices:
    """Each row's columns that are below all before them, last first, padded with column 0."""
    is_record = np.ones(distances.shape, bool)
    is_record[:, 1:] = distances[:, 1:] < np.minimum.accumulate(distances, 1)[:, :-1]
    rows, columns = np.divmod(np.flatnonzero(is_record), distances.shape[1])
    counts = np.bincount(rows)
    records = np.zeros((len(distances), counts.max()), np.intp)
    records[rows, counts.cumsum()[rows] - 1 - np.arange(len(rows))] = columns
    return records


def _allocate(
    shortlists: list[Shortlist], losses: Floats, weights: Floats, budget: float
) -> dual.Allocation:
    def choose(price: float, width: int | None = None) -> dual.Choice:
        blocks = []
        for candidates, costs in shortlists:
            best = dual.best_options(costs[:, :width], losses[candidates[:, :width]], price)
            blocks.append(best._replace(option=candidates[np.arange(len(costs)), best.option]))
        return dual.Choice(*map(np.concatenate, zip(*blocks, strict=True)))

    nearest = choose(0.0, width=1)
    return dual.allocate(choose, nearest, weights, max(budget, float(weights @ nearest.cost)))
