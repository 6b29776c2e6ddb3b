"""The exact Wasserstein distance between two weighted sets of points."""

import math
import sys

import numpy as np
from numpy.typing import ArrayLike

from wdro_bench.errors import require
from wdro_bench.theory.geometry import DistancesTo, power_mean
from wdro_bench.theory.inputs import Floats, as_exponent, as_point_sets, as_weights, check_size

MAX_PAIRS = 150_000_000
# Rounding in the weights leaves slivers of mass in a plan, which would decide a high order.
SLIVER = 1e-14
# The network simplex resolves costs only relative to the largest: keep that within this factor
# of the answer.
COST_RANGE = 1e6


def wasserstein_distance(
    x: ArrayLike,
    y: ArrayLike,
    *,
    p: float = 2,
    norm: float = 2,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
) -> float:
    """W_p between the rows of x and of y, with ℓ_norm as the ground norm: the rooted distance.

    `p` and `norm` range from 1 to `math.inf`. Weights are scaled to sum to one.
    """
    x, y = as_point_sets(x=x, y=y)
    p, norm = as_exponent("p", p), as_exponent("norm", norm)
    supply = as_weights("x_weights", x_weights, len(x))
    demand = as_weights("y_weights", y_weights, len(y))
    x, supply, y, demand = x[supply > 0], supply[supply > 0], y[demand > 0], demand[demand > 0]
    if x.shape[1] == 1:
        return _on_a_line(x[:, 0], y[:, 0], supply, demand, p)
    check_size("x and y", len(x) * len(y), MAX_PAIRS, "pairs of points")
    distances = DistancesTo(y, norm)(x)
    if p == math.inf:
        return _bottleneck(distances, supply, demand)
    return _finite_order(distances, supply, demand, p)


def _on_a_line(x: Floats, y: Floats, supply: Floats, demand: Floats, p: float) -> float:
    """Matching in sorted order is optimal for every order and norm."""
    plan = require("ot", "theory").emd_1d(x, y, supply, demand, dense=False)
    used = plan.data > SLIVER
    return power_mean(np.abs(x[plan.row] - y[plan.col])[used], plan.data[used], p)


def _transport(
    costs: Floats, distances: Floats, supply: Floats, demand: Floats
) -> tuple[Floats, Floats]:
    """The length and the mass of each move in a cheapest plan."""
    # POT's default iteration limit stops short of the optimum from a few thousand points on.
    plan = require("ot", "theory").emd(supply, demand, costs, numItermax=sys.maxsize)
    used = plan > SLIVER
    return distances[used], plan[used]


def _finite_order(distances: Floats, supply: Floats, demand: Floats, p: float) -> float:
    """Solve, and solve again with the long distances capped while they drown the short ones."""
    best, cap = math.inf, float(distances.max())
    while cap > 0:
        costs = np.minimum(distances, cap)
        costs /= cap
        costs **= p
        found = power_mean(*_transport(costs, distances, supply, demand), p)
        if found >= best or (found / cap) ** p * COST_RANGE >= 0.1:
            return min(found, best)
        best, cap = found, found * COST_RANGE ** (1 / p)
    return 0.0


def _bottleneck(distances: Floats, supply: Floats, demand: Floats) -> float:
    """W_∞: bisect for the least length such that some plan has no longer move."""
    # Every point must at least reach its nearest partner, and that is often the answer.
    trial = max(distances.min(0).max(), distances.min(1).max())
    undecided = distances[distances >= trial]
    best = math.inf
    while True:
        lengths, _ = _transport(1.0 * (distances > trial), distances, supply, demand)
        best = min(best, float(lengths.max()))
        undecided = undecided[undecided < best]
        if best > trial:
            undecided = undecided[undecided > trial]
        if undecided.size == 0:
            return best
        trial = np.quantile(undecided, 0.5, method="lower")
