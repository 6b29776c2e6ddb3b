"""Theorems 2, 3, 5 and 6: whether each objective's minimiser approaches the best model.

The model is y ≈ θx under the squared loss, with x ~ U(−1, 1) and y = x + U(−½, ½). Both x and y
may shift, at p = norm = 2, so every risk of the population has a closed form.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from wdro_bench.errors import UserError
from wdro_bench.seeds import stream
from wdro_bench.theory.inputs import Floats, as_count, check_size
from wdro_bench.theory.rates import log_slopes

THETA_LIMIT = 2.0
MAX_SAMPLE = 50_000_000
MAX_TRIALS = 100_000
CONTROL_SIZE = 0.3


class Moments(NamedTuple):
    """Means of x², xy and y², which fix the squared loss at every θ. A row per sample."""

    xx: Floats
    xy: Floats
    yy: Floats

    def risk(self, theta: Floats, radius: float = 0) -> Floats:
        return np.maximum(self.xx * theta**2 - 2 * self.xy * theta + self.yy, 0)

    def first_order(self, theta: Floats, radius: float) -> Floats:
        risk = self.risk(theta)
        return risk + 2 * radius * np.sqrt(risk * (1 + theta**2))

    def worst_case(self, theta: Floats, radius: float) -> Floats:
        return self.first_order(theta, radius) + radius**2 * (1 + theta**2)


POPULATION = Moments(*np.reshape([1 / 3, 1 / 3, 1 / 3 + 1 / 12], (3, 1, 1)))

LEARNERS: dict[str, tuple[Callable[..., Floats], Callable[[float], float]]] = {
    "ERM": (Moments.risk, lambda radius: 0.0),
    "eq. (7)": (Moments.first_order, lambda radius: 0.0),
    "eq. (8), β = α²": (Moments.first_order, lambda radius: radius**2),
    f"eq. (8), β = {CONTROL_SIZE}": (Moments.first_order, lambda radius: CONTROL_SIZE),
    "exact worst case": (Moments.worst_case, lambda radius: 0.0),
}
"""Each one's objective, and its β for a given radius: each y is replaced by y − β·sign(x)."""
MEASURES = {"excess worst-case risk": Moments.worst_case, "excess risk": Moments.risk}


def minimiser(objective: Callable[[Floats], Floats]) -> Floats:
    """Each row's best θ, as a column. Ever finer grids, since eq. (7) need not be convex."""
    best, half_width = np.zeros((1, 1)), THETA_LIMIT
    while half_width > 1e-9:
        grid = np.clip(best + half_width * np.linspace(-1, 1, 101), -THETA_LIMIT, THETA_LIMIT)
        values = objective(grid)
        lowest = values.argmin(1, keepdims=True)
        best = np.take_along_axis(np.broadcast_to(grid, values.shape), lowest, 1)
        half_width /= 50
    return best


def excess(measure: str, theta: Floats, radius: float) -> Floats:
    """How far the population's `measure` at θ is above its least value."""
    population = partial(MEASURES[measure], POPULATION, radius=radius)
    return population(theta) - population(minimiser(population))


def excess_risks(sizes: Sequence[int], trials: int, seed: int) -> pd.DataFrame:
    """A row per sample size, learner and measure: the mean over trials, at radius n^(−1/4)."""
    sizes = sorted({as_count("sizes", size, 2) for size in sizes})
    if len(sizes) < 2:
        raise UserError("sizes must hold two or more different values, to give a slope")
    check_size("sizes", sizes[-1], MAX_SAMPLE, "points")
    check_size("trials", as_count("trials", trials, 2), MAX_TRIALS, "samples")
    seed = as_count("seed", seed, 0)
    rows = pd.DataFrame([row for size in sizes for row in _excess_at(size, trials, seed)])
    return rows.assign(slope=log_slopes(rows, ["measure", "learner"], "n", "mean"))


def _excess_at(size: int, trials: int, seed: int) -> list[dict[str, float | str]]:
    radius = size**-0.25
    rng = stream(seed, "consistency", size)
    means = np.array([_sample_means(size, rng) for _ in range(trials)])
    xx, xy, yy, x_along, y_along = means.T[..., None]
    rows: list[dict[str, float | str]] = []
    for name, (objective, perturbation) in LEARNERS.items():
        beta = perturbation(radius)
        sample = Moments(xx, xy - beta * x_along, yy - 2 * beta * y_along + beta**2)
        theta = minimiser(partial(objective, sample, radius=radius))
        for measure in MEASURES:
            values = excess(measure, theta, radius)
            rows.append(
                {"measure": measure, "learner": name, "n": size, "radius": radius, "beta": beta}
                | {"trials": trials, "seed": seed, "mean": values.mean()}
                | {"standard_error": values.std(ddof=1) / trials**0.5}
            )
    return rows


def _sample_means(size: int, rng: np.random.Generator) -> Floats:
    """The moments of one sample, and the two more that give those of any perturbation of it."""
    x = rng.uniform(-1, 1, size)
    y = x + rng.uniform(-0.5, 0.5, size)
    sign = np.sign(x)
    return np.array([x @ x, x @ y, y @ y, x @ sign, y @ sign]) / size
