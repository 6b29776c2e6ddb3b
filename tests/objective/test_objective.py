"""Penalties and perturbations on a logistic model, where the answers are known."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from wdro_bench import objective as ob
from wdro_bench.objective.norms import conjugate, steepest, vector_norm

X = torch.tensor([[1, 2], [-1, 0.5], [0.5, -1], [2, 1]], dtype=torch.float64)
LABELS = torch.tensor([1, 0, 1, 0])
TARGETS = F.one_hot(LABELS).double()
INDICES = [1, 1.5, 2, 3, math.inf]


@pytest.fixture
def logistic():
    """Logits (0, θ·x), whose cross-entropy is the logistic loss."""
    model = nn.Linear(2, 2, bias=False).double()
    model.weight.data = torch.tensor([[0, 0], [0.5, -1.5]], dtype=torch.float64)
    return model


def loss(model, draws=None, **pieces):
    return ob.Objective(2, **pieces).double()(model, X, LABELS, draws)


def near(value):
    return pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize(
    ("p", "norm", "value"),
    [
        (2, 2, 0.94798404),
        (4, 2, 0.93770086),
        (2, math.inf, 0.96962835),
        (3, 1, 0.93654538),
        (1, 2, 1.0123996),
        (math.inf, 2, 0.93238858),
    ],
)
def test_equation_7(logistic, p, norm, value):
    assert loss(logistic, penalty=ob.Wasserstein(0.1, p, norm)).total.item() == near(value)


def test_the_squared_penalty_and_its_implied_radius(logistic):
    total, log = loss(logistic, penalty=ob.SquaredGradient(0.004))
    assert total.item() == near(0.86895021)
    assert log["radius"].item() == near(0.0065363243)
    same = loss(logistic, penalty=ob.Wasserstein(log["radius"].item())).total
    torch.testing.assert_close(*(torch.autograd.grad(t, logistic.weight) for t in (total, same)))


def test_equation_8_with_mixup(logistic):
    draws = torch.tensor([0.9, 0.2, 0.95, 0.3], dtype=torch.float64)
    total, log = loss(logistic, draws, penalty=ob.Wasserstein(0.1), perturbation=ob.Mixup())
    assert total.item() == near(0.96493468)
    assert log["perturbation_size"].item() == near(0.42426407)


def test_masking_and_salt_and_pepper(logistic):
    draws = torch.tensor([[0.9, 0.01], [0.9, 0.9], [0.08, 0.9], [0.9, 0.9]])
    assert loss(logistic, draws, perturbation=ob.Masking(0.1)).log["perturbation_size"] == 2
    salted, _ = ob.SaltPepper(0.1)(logistic, X, TARGETS, draws)
    assert salted.tolist() == [[1, -1], [-1, 0.5], [1, -1], [2, 1]]


@pytest.mark.parametrize("steps", [1, 7])
@pytest.mark.parametrize(
    ("norm", "risk", "total"), [(2, 0.89981018, 0.98280482), (math.inf, 0.90885374, 1.0142741)]
)
def test_adversarial(logistic, norm, risk, total, steps):
    attack, penalty = ob.Adversarial(0.05, norm, steps), ob.Wasserstein(0.1, 2, norm)
    found = loss(logistic, perturbation=attack, penalty=penalty)
    assert [found.log["loss"].item(), found.total.item()] == near([risk, total])
    assert found.log["perturbation_size"].item() == near(0.05)


def test_virtual_adversarial(logistic):
    draws = torch.randn(X.shape, generator=torch.manual_seed(0)).double()
    moved, _ = ob.VirtualAdversarial(0.05)(logistic, X, TARGETS, draws)
    logs = [logistic(points).log_softmax(1) for points in (moved, X)]
    assert F.kl_div(*logs, reduction="batchmean", log_target=True).item() == near(4.783409e-4)


def test_the_robust_surrogate(logistic):
    surrogate = ob.RobustSurrogate(2, steps=40)
    total = loss(logistic, perturbation=surrogate).total
    cost = (surrogate(logistic, X, TARGETS, None)[0] - X).square().sum(1).mean() / 2
    assert [cost.item(), (total - 2 * cost).item()] == near([0.10685931, 1.0549226])
    total.backward()
    assert logistic.weight.grad[1].tolist() == near([0.018683735, -0.52718451])


@pytest.mark.parametrize("p", INDICES)
@pytest.mark.parametrize("norm", INDICES)
def test_the_gradient_is_finite_where_the_input_gradient_vanishes(p, norm):
    for rows in ([[0.0, 0], [0, 0]], [[0.0, 0], [1e-30, 0]]):
        gradient = torch.tensor(rows, requires_grad=True)
        ob.Wasserstein(0.1, p, norm)(gradient).backward()
        assert gradient.grad.isfinite().all()


@given(st.lists(st.integers(-3, 3), min_size=1, max_size=6), st.sampled_from(INDICES))
def test_the_steepest_direction_attains_the_dual_norm(values, index):
    gradient = 1e-3 * torch.tensor([values], dtype=torch.float64)
    direction = steepest(gradient, index)
    dual = torch.linalg.vector_norm(gradient, conjugate(index))
    assert (gradient * direction).sum().item() == pytest.approx(dual.item())
    assert vector_norm(direction, index).item() == pytest.approx(float(any(values)))


@pytest.mark.parametrize(
    "perturbation",
    [ob.Adversarial(0.1, steps=3), ob.VirtualAdversarial(0.1), ob.RobustSurrogate(5)],
    ids=type,
)
def test_inner_steps_leave_the_model_alone(perturbation):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(2, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 2)).double()
    before = copy.deepcopy(model.state_dict())
    moved, _ = perturbation(model, X, TARGETS, torch.randn_like(X))
    assert not torch.equal(moved, X)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())
    loss(model, perturbation=perturbation, penalty=ob.SquaredGradient(1))
    assert model[1].num_batches_tracked == 1


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="radius=-1"):
        ob.Wasserstein(-1)
    with pytest.raises(ValueError, match="norm=nan"):
        ob.Adversarial(1, norm=math.nan)


@pytest.mark.parametrize("backward_inside", [False, True])
def test_autocast_does_not_round_the_penalty_away(backward_inside):
    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.GELU(), torch.nn.Flatten(), torch.nn.Linear(288, 3)
    model, images, labels = (
        torch.nn.Sequential(*layers),
        torch.rand(9, 3, 8, 8),
        torch.arange(9) % 3,
    )

    def gradient(gamma, mixed):
        model.zero_grad()
        with torch.autocast("cpu", enabled=mixed):
            loss = ob.Objective(3, penalty=ob.SquaredGradient(gamma))(model, images, labels)
            if backward_inside:
                loss.total.backward()
            assert torch.is_autocast_enabled("cpu") == mixed
        if not backward_inside:
            loss.total.backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    ours, true = (gradient(0.004, mixed) - gradient(0, mixed) for mixed in (True, False))
    assert (ours - true).norm() <= 1e-2 * true.norm()
