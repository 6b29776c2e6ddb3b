"""Every solver refuses bad input by naming the argument."""

import math
import sys

import numpy as np
import pytest
import torch

from wdro_bench import theory
from wdro_bench.errors import UserError

POINTS = [[0.0, 1.0], [2.0, 3.0]]
BALL = {"radius": 0.1, "norm": 2, "weights": [1, 1]}
SMOOTH = {"h": lambda z: z.sin().sum(1), "points": POINTS}
LINEAR = {"X": POINTS, "y": [1, -1], "loss": "hinge", "shift": "covariate", **BALL}
VALID = {
    "wasserstein_distance": {"x": POINTS, "y": POINTS, "p": 2, "norm": 2}
    | {"x_weights": [1, 1], "y_weights": [1, 1]},
    "discrete_worst_case": {"points": POINTS, "candidates": POINTS, "losses": [0, 1], "p": 2}
    | BALL,
    "linear_worst_case": {**LINEAR, "theta": [1, 2], "intercept": 0},
    "fit_linear": {**LINEAR, "intercept": False},
    "smooth_worst_case": {**SMOOTH, **BALL, "p": 2, "smoothness": 1, "restarts": 1, "seed": 0},
    "first_order_worst_case": {**SMOOTH, **BALL, "p": 2},
    "robust_surrogate": {**SMOOTH, "multiplier": 2, "weights": [1, 1], "smoothness": 1},
}
NEVER_VALID = [math.nan, "many", [], [[1, 2], [3]], [1, math.nan], [1j, 1], np.ones((2, 2, 2))]
BAD_WEIGHTS = [[1, -1], [0, 0], [1, 1, 1]]
ALSO_BAD = {
    "radius": [-0.1, math.inf, None],
    "p": [0.5],
    "norm": [0],
    "weights": BAD_WEIGHTS,
    "x_weights": BAD_WEIGHTS,
    "y_weights": BAD_WEIGHTS,
    "y": [[0, 1]],
    "candidates": [[0, 1]],
    "losses": [[1, 2, 3]],
    "theta": [[1]],
    "shift": ["joint"],
    "multiplier": [0, -1],
    "smoothness": [-1, 0.01],
    "restarts": [-1, 1.5],
    "h": [torch.sin, torch.sum, lambda z: z[:, 0].log(), lambda z: z[:, 0].detach()],
}


def call(solver, **changes):
    return getattr(theory, solver)(**VALID[solver] | changes)


@pytest.mark.parametrize("solver", VALID)
def test_each_bad_argument_is_named(solver):
    call(solver)
    for name in VALID[solver]:
        for value in NEVER_VALID + ALSO_BAD.get(name, []):
            with pytest.raises(UserError, match=rf"\b{name}\b"):
                call(solver, **{name: value})


def zeros(*shape):
    return np.broadcast_to(0.0, shape)


@pytest.mark.parametrize(
    ("solver", "name", "changes"),
    [
        ("wasserstein_distance", "x", {"x": zeros(13_000, 2), "y": zeros(13_000, 2)}),
        (
            "discrete_worst_case",
            "points",
            {"points": zeros(30_000), "candidates": zeros(30_000), "losses": zeros(30_000)},
        ),
        ("fit_linear", "X", {"X": zeros(2, 4_001)}),
        ("fit_linear", "X", {"X": zeros(10_001, 1_000), "y": np.ones(10_001)}),
        ("smooth_worst_case", "points", {"points": zeros(10_001, 1_000)}),
    ],
)
def test_size_limits(solver, name, changes):
    uniform = {key: None for key in VALID[solver] if key.endswith("weights")}
    with pytest.raises(UserError, match=rf"^{name}\b.*above the limit"):
        call(solver, **changes, **uniform)


@pytest.mark.parametrize("solver", VALID)
def test_only_two_solvers_need_the_extra(solver, monkeypatch):
    for module in ("ot", "cvxpy"):
        monkeypatch.setitem(sys.modules, module, None)
    if solver in ("wasserstein_distance", "fit_linear"):
        with pytest.raises(UserError, match=r'pip install "\.\[theory\]"'):
            call(solver)
    else:
        call(solver)
