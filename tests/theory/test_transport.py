"""The Wasserstein distance and the discrete worst case, against linear programs."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from wdro_bench.theory import discrete, discrete_worst_case, wasserstein_distance

INF = math.inf
generators = st.integers(0, 10**6).map(np.random.default_rng)
finite_orders = st.sampled_from([1, 1.5, 2, 4])
exponents = st.sampled_from([1, 1.5, 2, 4, INF])


def pairwise(x, y, norm):
    return np.linalg.norm(x[:, None] - y[None], norm, axis=2)


def row_sums(n, m):
    return np.kron(np.eye(n), np.ones(m))


@pytest.mark.parametrize(
    ("p", "norm", "expected"),
    [(1, 2, 1.8355763), (2, 2, 1.9235384), (2, 1, 2.5884358), (3, INF, 1.7863160)],
)
def test_worked_distances(p, norm, expected):
    x, y = [(0, 0), (1, 0), (0, 2)], [(1, 1), (3, -1)]
    found = wasserstein_distance(x, y, p=p, norm=norm, x_weights=[0.5, 0.3, 0.2], y_weights=[3, 2])
    assert found == pytest.approx(expected, rel=1e-6)


@given(generators, finite_orders, exponents, st.sampled_from([1, 3, 40]))
def test_distance_solves_the_transport_program(rng, p, norm, d):
    x, y = rng.normal(size=(6, d)), rng.normal(size=(4, d))
    a, b = rng.dirichlet(np.ones(6)), rng.dirichlet(np.ones(4))
    marginals = np.vstack([row_sums(6, 4), np.tile(np.eye(4), 6)])
    program = linprog((pairwise(x, y, norm) ** p).ravel(), A_eq=marginals, b_eq=[*a, *b])
    found = wasserstein_distance(x, y, p=p, norm=norm, x_weights=a, y_weights=b)
    assert found == pytest.approx(program.fun ** (1 / p), rel=1e-7)


@given(generators, st.sampled_from([30, 200, INF]), st.sampled_from([1, 2]))
def test_high_orders_match_the_best_permutation(rng, p, d):
    x, y = rng.normal(size=(2, 6, d))
    lengths = cdist(x, y)[range(6), list(itertools.permutations(range(6)))]
    expected = np.linalg.norm(lengths, p, axis=1).min() / 6 ** (1 / p)
    assert wasserstein_distance(x, y, p=p) == pytest.approx(expected, rel=1e-8)


@given(generators, exponents, exponents, st.sampled_from([1, 2, 40]))
def test_metric_axioms(rng, p, norm, d):
    x, y, z = (rng.normal(size=(n, d)) for n in (5, 7, 3))

    def distance(a, b):
        return wasserstein_distance(a, b, p=p, norm=norm)

    assert distance(x, rng.permutation(np.vstack([x, x, x]))) == 0
    assert 0 < distance(x, y) == pytest.approx(distance(y, x))
    assert distance(x, z) <= distance(x, y) + distance(y, z) + 1e-12


@pytest.mark.parametrize("d", [2, 40])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_a_translation_is_measured_at_any_scale_beside_an_outlier(d, scale):
    x = np.random.default_rng(0).normal(size=(50, d))
    x[0] += 1e8
    found = wasserstein_distance(scale * x, scale * (x + 0.25))
    assert found == pytest.approx(scale * 0.25 * math.sqrt(d), rel=1e-7, abs=0)


def test_points_without_mass_are_ignored():
    x, y = [(0, 0), (9, 9)], [(0, 1)]
    assert wasserstein_distance(x, y, p=INF, x_weights=[1, 0]) == 1
    assert discrete_worst_case(x, y, [7], radius=1, p=INF, weights=[1, 0]).value == 7


def test_a_line_has_no_limit_on_pairs():
    x = np.random.default_rng(0).normal(size=100_000)
    assert wasserstein_distance(x, x[::-1] + 3, p=INF) == pytest.approx(3)


def line_case(radius, p):
    return discrete_worst_case([0, 1], [0, 1, 2, 3], [0, 1, 1.5, 5], radius=radius, p=p)


@pytest.mark.parametrize(
    ("p", "radius", "value", "multiplier"),
    [(2, 1, 1.5, 1), (1, 0.5, 1.5, 2), (2, 10, 5, 0), (2, 0, 0.5, 1), (INF, 1, 1.25, 0)],
)
def test_worked_discrete_cases(p, radius, value, multiplier):
    found = line_case(radius, p)
    assert (found.value, found.multiplier) == pytest.approx((value, multiplier))


def test_the_worst_plan_splits_a_point():
    np.testing.assert_allclose(line_case(1, 2).plan, [[0, 0.5, 0, 0], [0, 0.375, 0, 0.125]])


def random_problem(rng, ties):
    candidates, losses = 2 * rng.normal(size=(14, 2)), 2 * rng.normal(size=14)
    if ties:
        candidates, losses = candidates.round(), losses.round()
    return candidates[:6], candidates, losses, rng.dirichlet(np.ones(6))


@given(generators, finite_orders, exponents, st.floats(0.05, 4), st.booleans())
def test_primal_equals_dual_equals_the_linear_program(rng, p, norm, radius, ties):
    points, candidates, losses, weights = random_problem(rng, ties)
    costs, budget = pairwise(points, candidates, norm) ** p, radius**p
    program = linprog(-np.tile(losses, 6), [costs.ravel()], budget, row_sums(6, 14), weights)
    found = discrete_worst_case(
        points, candidates, losses, radius=radius, p=p, norm=norm, weights=weights
    )
    dual = found.multiplier * budget + weights @ (losses - found.multiplier * costs).max(1)
    assert found.value == pytest.approx(-program.fun, abs=1e-6)
    assert [found.plan.sum(0) @ losses, dual] == pytest.approx([found.value] * 2, abs=1e-10)
    np.testing.assert_allclose(found.plan.sum(1), weights)
    assert found.plan.min() >= 0
    assert (found.plan * costs).sum() <= budget * (1 + 1e-12)
    assert np.count_nonzero(found.plan) <= 7


@given(generators, st.sampled_from([1, 2, 500, INF]))
def test_value_grows_from_the_plain_risk_to_the_largest_loss(rng, p):
    points, candidates, losses, weights = random_problem(rng, ties=False)
    values = [
        discrete_worst_case(points, candidates, losses, radius=r, p=p, weights=weights).value
        for r in (0, 0.01, 0.3, 1, 2, 100)
    ]
    assert [values[0], values[-1]] == pytest.approx([weights @ losses[:6], losses.max()])
    assert np.diff(values).min() >= -1e-12


def test_a_vast_distant_loss_does_not_hide_the_near_ones():
    # Loss per unit of cost is 1 for the far candidate and 2 for the near one.
    found = discrete_worst_case([0], [0, 1, 1e9], [0, 2, 1e18], radius=0.5)
    assert found.value == pytest.approx(0.5)


def test_blocks_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    points, losses = rng.normal(size=(300, 3)), rng.normal(size=300)
    whole = discrete_worst_case(points, points, losses, radius=0.5)
    monkeypatch.setattr(discrete, "BLOCK_PAIRS", 1)
    np.testing.assert_array_equal(
        discrete_worst_case(points, points, losses, radius=0.5).plan, whole.plan
    )


def test_candidates_without_the_points_need_enough_radius():
    assert discrete_worst_case([0], [1, 2], [0, 3], radius=1).value == 0
    assert discrete_worst_case([0], [1, 2], [0, 3], radius=1.5, p=1).value == pytest.approx(1.5)
    with pytest.raises(ValueError, match=r"radius 0\.5 .* nearest is 1 away"):
        discrete_worst_case([0], [1, 2], [0, 3], radius=0.5)
