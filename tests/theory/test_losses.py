"""Worst cases of linear models and of smooth losses, each also a check on the other."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch.nn.functional import softplus

from wdro_bench import theory
from wdro_bench.theory.rates import POINTS, SMOOTHNESS, wavy_loss

INF = math.inf
X = np.array([(1, 2), (-1, 0.5), (0.5, -1), (2, 1)])
THETA = torch.tensor([0.5, -1.5], dtype=torch.float64)
TARGETS = torch.tensor([1, -1, 2, 0.5], dtype=torch.float64)
LABELS = torch.tensor([1, -1, 1, -1], dtype=torch.float64)
seeds = st.integers(0, 10**6)
norms = st.sampled_from([1, 1.5, 2, 3, INF])


def logistic(x, theta=THETA):
    return softplus(-LABELS * (x @ theta))


# Each: the arguments of the closed form, and the same problem as (h, points, p).
LINEAR = {
    "joint": (
        {"y": TARGETS, "loss": "squared", "shift": "joint", "radius": 0.3},
        (lambda z: (z[:, :2] @ THETA - z[:, 2]) ** 2, np.column_stack([X, TARGETS.numpy()]), 2),
    ),
    "covariate": (
        {"y": TARGETS, "loss": "squared", "radius": 0.3},
        (lambda x: (x @ THETA - TARGETS) ** 2, X, 2),
    ),
    "logistic": ({"y": LABELS, "loss": "logistic", "radius": 0.1}, (logistic, X, 1)),
    "hinge": (
        {"y": LABELS, "loss": "hinge", "radius": 0.1},
        (lambda x: (1 - LABELS * (x @ THETA)).relu(), X, 1),
    ),
}
CLOSED_FORMS = {
    1: (5.1919831, 5.1919831, 1.0162800, 1.15),
    2: (5.7113398, 5.3035050, 1.0243939, 1.1581139),
    INF: (7.4452162, 5.8980608, 1.0662800, 1.2),
}


@pytest.mark.parametrize("norm", CLOSED_FORMS)
@pytest.mark.parametrize(("column", "case"), list(enumerate(LINEAR)))
def test_closed_forms_and_the_general_solver_agree_with_worked_values(column, case, norm):
    arguments, (h, points, p) = LINEAR[case]
    exact = theory.linear_worst_case(X, theta=THETA, norm=norm, **arguments)
    found = theory.smooth_worst_case(h, points, radius=arguments["radius"], p=p, norm=norm)
    expected = CLOSED_FORMS[norm][column]
    assert [exact.value, found.lower, found.upper] == pytest.approx([expected] * 3, rel=1e-6)
    assert found.multiplier == pytest.approx(exact.multiplier, rel=1e-5)


def test_worked_multiplier_and_plain_risks():
    joint, logit, hinge = (
        theory.linear_worst_case(X, theta=THETA, **LINEAR[case][0])
        for case in ("joint", "logistic", "hinge")
    )
    assert [joint.multiplier, logit.risk, hinge.risk] == pytest.approx([14.903277, 0.86627999, 1])


def test_weights_repeat_rows_and_the_intercept_is_not_penalised():
    found = theory.linear_worst_case(
        X, TARGETS + 5, THETA, loss="squared", radius=0.3, weights=[2, 1, 0, 1], intercept=5
    )
    rows = [0, 0, 1, 3]
    repeated = theory.linear_worst_case(X[rows], TARGETS[rows], THETA, loss="squared", radius=0.3)
    assert found.value == pytest.approx(repeated.value)


@pytest.mark.parametrize(
    ("options", "value", "theta"),
    [
        ({"loss": "squared", "shift": "joint"}, 1.5504060, (0.68759, -0.29106)),
        ({"loss": "squared", "norm": INF}, 1.2623339, (0.47383, -0.04140)),
        ({"loss": "logistic"}, 0.65099717, (0.48568, -0.36025)),
        ({"loss": "hinge"}, 0.65263878, (0.75, -0.5)),
    ],
)
def test_worked_fits(options, value, theta):
    if options["loss"] == "squared":
        fit = theory.fit_linear(X, TARGETS, radius=0.3, **options)
    else:
        more = np.vstack([X, [(-2, -1), (0, -2)]])
        fit = theory.fit_linear(more, [1, -1, 1, -1, -1, 1], radius=0.1, **options)
    assert fit.value == pytest.approx(value, rel=1e-6)
    assert fit.theta == pytest.approx(theta, abs=1e-4)


@pytest.mark.parametrize("case", LINEAR)
@settings(max_examples=10)
@given(seed=seeds, norm=norms, radius=st.sampled_from([0, 0.05, 0.3, 5]), intercept=st.booleans())
def test_a_direct_search_finds_no_better_fit(case, seed, norm, radius, intercept):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 2)) * (1, 4) + 1
    y = x[:, 0] + rng.normal(size=30)
    y = y if LINEAR[case][0]["loss"] == "squared" else np.sign(y)
    options = LINEAR[case][0] | {"y": y, "radius": radius, "norm": norm, "weights": rng.random(30)}
    fit = theory.fit_linear(x, intercept=intercept, **options)

    def worst(v):
        return theory.linear_worst_case(x, theta=v[:2], intercept=intercept * v[2], **options).value

    start = np.append(fit.theta, fit.intercept)
    assert worst(start) == pytest.approx(fit.value)
    assert minimize(worst, start + 0.01, method="Nelder-Mead").fun >= fit.value * (1 - 1e-7)


def test_a_tall_fit_at_radius_zero_is_least_squares_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_000, 3)) * (1e-6, 1, 1e6) + (0, 1e4, 0)
    y = x @ (1e9, -2e3, 3e-3) + 1e3 * rng.normal(size=len(x))
    fit = theory.fit_linear(x, y, loss="squared", radius=0, intercept=True)
    standard = (x - x.mean(0)) / x.std(0)
    assert fit.theta == pytest.approx(np.linalg.lstsq(standard, y)[0] / x.std(0), rel=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_more_columns_than_rows_fit_exactly_at_radius_zero(loss):
    x = np.random.default_rng(0).normal(size=(4, 9))
    assert theory.fit_linear(x, LABELS, loss=loss, radius=0).value < 1e-8


def test_worked_surrogate():
    found = theory.robust_surrogate(logistic, X, multiplier=2, smoothness=0.625)
    assert found.certified
    assert [found.value, found.first_order, found.budget, found.worst_case] == pytest.approx(
        [1.0549226, 1.0331688, 0.10685931, 1.2686413], rel=1e-6
    )
    gradient = torch.func.grad(lambda theta: logistic(found.points, theta).mean())(THETA)
    assert gradient.tolist() == pytest.approx([0.018683735, -0.52718451], rel=1e-6)
    bounds = theory.smooth_worst_case(logistic, X, radius=found.radius, smoothness=0.625)
    assert [bounds.upper, 2 * bounds.multiplier] == pytest.approx([found.worst_case, 2], rel=1e-6)


def test_the_surrogate_of_a_quadratic_is_finite_only_above_its_curvature():
    squared = LINEAR["covariate"][1][0]
    risk = squared(torch.tensor(X)).mean().item()
    above, below = (
        theory.robust_surrogate(squared, X, multiplier=multiplier, smoothness=5)
        for multiplier in (6, 4)
    )
    assert (above.value, above.certified) == (pytest.approx(6 * risk / (6 - 5)), True)
    assert (below.value, below.certified) == (INF, False)


@pytest.mark.parametrize(
    ("p", "norm", "expected"),
    [
        (2, 2, 0.94798404),
        (4, 2, 0.93770086),
        (2, INF, 0.96962835),
        (3, 1, 0.93654538),
        (1, 2, 1.0123996),
        (INF, 2, 0.93238858),
    ],
)
def test_worked_first_order_values_are_reached_by_the_linearised_loss(p, norm, expected):
    found = theory.first_order_worst_case(logistic, X, radius=0.1, p=p, norm=norm)
    start = torch.tensor(X)
    losses, rise = torch.autograd.functional.jvp(logistic, start, found.points - start)
    assert [found.value, (losses + rise).mean().item()] == pytest.approx([expected] * 2, rel=1e-6)
    assert theory.wasserstein_distance(X, found.points, p=p, norm=norm) == pytest.approx(0.1)


def test_worked_first_order_multiplier():
    found = theory.first_order_worst_case(logistic, X, radius=math.sqrt(2 * 0.005))
    assert [found.gradient_moment, 2 * found.multiplier] == pytest.approx([0.81704054, 8.170405])


@pytest.mark.parametrize(
    ("p", "radius", "worst", "first_order", "multiplier"),
    [
        (2, 0.1, 0.42027234, 0.42401238, 6.165346),
        (2, 0.01, 0.30643626, 0.30647485, 64.91311),
        (4, 0.1, 0.41654765, 0.41859310, 302.7603),
        (4, 0.01, 0.30591244, 0.30593292, 311920.8),
    ],
)
def test_worked_true_worst_cases(p, radius, worst, first_order, multiplier):
    found = theory.smooth_worst_case(wavy_loss, POINTS, radius=radius, p=p)
    linearised = theory.first_order_worst_case(wavy_loss, POINTS, radius=radius, p=p)
    assert [found.lower, found.multiplier, linearised.value, linearised.risk] == pytest.approx(
        [worst, multiplier, first_order, 0.29341512], rel=1e-6
    )
    assert found.upper - found.lower < 1e-10


def on_grid(points, axis, **ball):
    candidates = np.vstack([points, np.stack(np.meshgrid(axis, axis), -1).reshape(-1, 2)])
    losses = wavy_loss(torch.tensor(candidates))
    return theory.discrete_worst_case(points, candidates, losses, **ball).value


def test_a_grid_is_too_coarse_for_a_small_radius():
    found = on_grid(POINTS, np.linspace(-3, 3, 601), radius=0.01)
    assert found == pytest.approx(0.3049, abs=5e-5)


@settings(max_examples=12)
@given(seeds, st.sampled_from([2, 3, INF]), norms, st.sampled_from([0.5, 2, 3]))
def test_the_lower_bound_is_attained_and_no_grid_beats_it(seed, p, norm, radius):
    rng = np.random.default_rng(seed)
    points, weights = rng.uniform(-1, 1, (4, 2)), rng.dirichlet(np.ones(4))
    ball = {"radius": radius, "p": p, "norm": norm, "weights": weights}
    found = theory.smooth_worst_case(wavy_loss, points, **ball)
    assert found.weights @ wavy_loss(found.points) == pytest.approx(found.lower)
    assert np.bincount(found.sources, found.weights) == pytest.approx(weights)
    assert theory.wasserstein_distance(
        points, found.points, p=p, norm=norm, x_weights=weights, y_weights=found.weights
    ) <= radius * (1 + 1e-9)
    assert on_grid(points, np.linspace(-10, 10, 201), **ball) <= found.upper + 1e-9
    assert found.upper - found.lower < 1e-3 * abs(found.lower)


def test_bounds_grow_from_the_plain_risk():
    bounds = [theory.smooth_worst_case(wavy_loss, POINTS, radius=r) for r in (0, 1e-3, 0.5, 3)]
    assert bounds[0].lower == bounds[0].upper == pytest.approx(0.29341512)
    assert (np.diff([(b.lower, b.upper) for b in bounds], axis=0) > 0).all()


def test_a_distant_peak_is_reached_by_splitting_a_point_with_no_gradient():
    def bump(z):
        return (1 - (z[:, 0] - 1.5) ** 2).relu() ** 2

    grid = np.linspace(0, 3, 30_001)
    exact = theory.discrete_worst_case([0], grid, bump(torch.tensor(grid)[:, None]), radius=0.4)
    found = theory.smooth_worst_case(bump, [0], radius=0.4)
    assert [found.lower, found.upper] == pytest.approx([exact.value] * 2, rel=1e-6)
    assert found.sources.tolist() == [0, 0]


def test_a_loss_that_outgrows_the_cost_has_no_upper_bound():
    assert theory.smooth_worst_case(wavy_loss, POINTS, radius=0.1, p=1).upper == INF


@pytest.mark.parametrize(
    ("options", "certified"),
    [
        ({}, True),
        ({"smoothness": None}, False),
        ({"radius": 1}, False),
        ({"p": 4}, False),
        ({"norm": 3}, False),
    ],
)
def test_only_a_concave_inner_problem_is_certified(options, certified):
    options = {"radius": 0.1, "smoothness": SMOOTHNESS} | options
    assert theory.smooth_worst_case(wavy_loss, POINTS, **options).certified is certified


def test_a_float32_module_works_under_no_grad_and_keeps_its_gradients_empty():
    layer = torch.nn.Linear(2, 1)
    points = torch.tensor(X, dtype=torch.float32)
    with torch.no_grad():
        found = theory.smooth_worst_case(lambda x: layer(x)[:, 0], points, radius=0.5, smoothness=0)
        expected = (layer(points).mean() + 0.5 * layer.weight.norm()).item()
    assert [found.lower, found.upper] == pytest.approx([expected] * 2, abs=1e-5)
    assert layer.weight.grad is None
