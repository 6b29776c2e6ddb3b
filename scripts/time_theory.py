"""Time the solvers of wdro_bench.theory, each beside the textbook way to the same number.

OMP_NUM_THREADS=1 python scripts/time_theory.py [SIZE ...]
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import ot
import torch
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from wdro_bench import theory
from wdro_bench.theory.inputs import Floats
from wdro_bench.theory.rates import SMOOTHNESS, wavy_loss

Solver = Callable[[], float]
# The full linear program has n² variables, and takes minutes beyond this.
MAX_LP_POINTS = 500


def worst_case_lp(costs: Floats, losses: Floats, budget: float) -> float:
    n, m = costs.shape
    rows = sparse.kron(sparse.eye(n), np.ones((1, m)))
    return -linprog(-np.tile(losses, n), costs.reshape(1, -1), budget, rows, np.full(n, 1 / n)).fun


def conic_fit(X: Floats, y: Floats, loss: str, radius: float) -> float:
    theta = cp.Variable(X.shape[1])
    margins = cp.multiply(y, X @ theta)
    misfit: Any = {
        "squared": cp.norm2(X @ theta - y) / math.sqrt(len(X)),
        "logistic": cp.mean(cp.logistic(-margins)),
        "hinge": cp.mean(cp.pos(1 - margins)),
    }[loss]
    value = cp.Problem(cp.Minimize(misfit + radius * cp.norm2(theta))).solve(solver=cp.CLARABEL)
    return value**2 if loss == "squared" else value


def cases(n: int) -> Iterator[tuple[str, Solver, Solver | None]]:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, n, 10))
    labels, plane = np.sign(x[:, 0] + y[:, 0]), rng.uniform(-1, 1, (n, 2))
    losses, uniform = wavy_loss(torch.from_numpy(x)).numpy(), np.full(n, 1 / n)
    yield (
        "wasserstein_distance",
        lambda: theory.wasserstein_distance(x, y),
        lambda: math.sqrt(ot.emd2(uniform, uniform, ot.dist(x, y), numItermax=10**9)),
    )
    yield "wasserstein_distance, p = ∞", lambda: theory.wasserstein_distance(x, y, p=math.inf), None
    yield (
        "discrete_worst_case",
        lambda: theory.discrete_worst_case(x, x, losses, radius=1).value,
        (lambda: worst_case_lp(cdist(x, x) ** 2, losses, 1)) if n <= MAX_LP_POINTS else None,
    )
    yield (
        "linear_worst_case",
        lambda: theory.linear_worst_case(x, labels, y[0], loss="logistic", radius=0.1).value,
        None,
    )
    for loss in ("squared", "logistic", "hinge"):
        # Each case is timed before the loop moves on, so the late binding is harmless.
        yield (
            f"fit_linear, {loss}",
            lambda: theory.fit_linear(x, labels, loss=loss, radius=0.1).value,  # noqa: B023
            lambda: conic_fit(x, labels, loss, 0.1),  # noqa: B023
        )
    variants: list[dict[str, Any]] = [{"smoothness": SMOOTHNESS}, {}, {"norm": math.inf}]
    for options in variants:
        yield (
            ", ".join(["smooth_worst_case", *(f"{k} = {v:.3g}" for k, v in options.items())]),
            lambda: theory.smooth_worst_case(wavy_loss, plane, radius=0.1, **options).lower,  # noqa: B023
            None,
        )


def timed(solve: Solver) -> tuple[float, float]:
    """The value, and the least time in ms of five calls, or of as many as start within a second."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 1:
        start = time.perf_counter()
        value = solve()
        seconds.append(time.perf_counter() - start)
    return value, 1000 * min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[100, 500, 2000])
    sizes = parser.parse_args().sizes
    print(
        "| Solver | Points | ms | Textbook, ms | Ratio | Values differ by |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for n in sizes:
        for name, ours, textbook in cases(n):
            value, ms = timed(ours)
            beside = " | | "
            if textbook:
                expected, their_ms = timed(textbook)
                beside = f"{their_ms:.1f} | {their_ms / ms:.1f} | {abs(value / expected - 1):.0e}"
            print(f"| {name} | {n} | {ms:.2f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()
