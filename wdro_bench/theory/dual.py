"""The one-dimensional dual of sharing a transport budget among points with finite options.

The primal is: maximise the mean loss over mixtures of each point's options, at a mean cost within
the budget. Its dual, λ·budget + mean(max(loss − λ·cost)), is convex and piecewise linear in λ.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wdro_bench.theory.inputs import Floats, Indices

# Costs are cut off here and at the inverse, so that no order makes a move infinite or free.
MAX_COST = 1e150


class Choice(NamedTuple):
    """One option for each point."""

    option: Indices
    cost: Floats
    loss: Floats


class Allocation(NamedTuple):
    """Each point sends `share` of its mass to its `dear` option and the rest to its `cheap` one."""

    value: float
    price: float
    cheap: Indices
    dear: Indices
    share: Floats


def relative_cost(lengths: Floats, unit: float, p: float) -> Floats:
    """(lengths / unit)^p, which stays in range where lengths^p and unit^p would not."""
    with np.errstate(over="ignore"):
        return np.clip((lengths / unit) ** p, (lengths > 0) / MAX_COST, MAX_COST)


def best_options(costs: Floats, losses: Floats, price: float) -> Choice:
    """In each row, the first option that maximises loss − price · cost."""
    with np.errstate(over="ignore"):
        option = (losses - price * costs).argmax(1)
    rows = np.arange(len(option))
    return Choice(option, costs[rows, option], losses[rows, option])


def allocate(
    choose: Callable[[float], Choice], cheap: Choice, weights: Floats, budget: float
) -> Allocation:
    """Minimise the dual exactly, given the best choice at any price and one within the budget.

    Each choice is a line under the dual. Keep one that fits the budget and one that does not, and
    ask for the best choice at the price where they cross, until it is no better than they are.
    """
    price, dear = 0.0, choose(0.0)
    if weights @ dear.cost <= budget:
        cheap = dear
    while (extra_cost := weights @ (dear.cost - cheap.cost)) > 0:
        price = float(weights @ (dear.loss - cheap.loss) / extra_cost)
        # The dear choice may be vast, and its rounding would hide a real gain. So break the tie
        # against it, and measure from the cheap one.
        found = choose(price * (1 + 1e-14))
        loss, cost = weights @ (found.loss - cheap.loss), weights @ (found.cost - cheap.cost)
        if loss - price * cost <= 1e-13 * abs(loss):
            break
        cheap, dear = (found, dear) if weights @ found.cost <= budget else (cheap, found)
    share = _fill(weights * (dear.cost - cheap.cost), budget - float(weights @ cheap.cost))
    value = weights @ (cheap.loss + share * (dear.loss - cheap.loss))
    return Allocation(float(value), price, cheap.option, dear.option, share)


def _fill(extra_costs: Floats, spare: float) -> Floats:
    """Upgrade whole points in turn, so that at most one is split. All pay off at the same rate."""
    spent_before = np.concatenate([[0], extra_costs.cumsum()[:-1]])
    affordable = np.clip(spare - spent_before, 0, np.maximum(extra_costs, 0))
    return np.divide(affordable, extra_costs, out=np.zeros_like(affordable), where=extra_costs > 0)


def multiplier_of(price: float, unit: float, p: float) -> float:
    """Turn a price per (length / unit)^p into the multiplier of length^p."""
    with np.errstate(over="ignore", divide="ignore"):
        return float(price / np.float64(unit) ** p) if price else 0.0
