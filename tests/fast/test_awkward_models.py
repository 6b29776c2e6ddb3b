"""Models that rely on the layout, on repeated random numbers, or on what a graph cannot see."""

import copy
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests import tiny
from tests.fast.test_own_loop import assert_as_stock
from tests.models.test_own_models import words
from wdro_bench.fast import compile_objective, use_fast_layers
from wdro_bench.objective import Objective, Perturbation, SquaredGradient


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.middle, self.head = nn.Conv2d(3, 4, 2, 2), middle, nn.Linear(64, 3)

    def forward(self, x):
        return self.head(self.middle(self.stem(x)).flatten(1).tanh())


class Flat(nn.Module):
    def forward(self, y):
        return y.view(y.shape[0], -1)


def _masked(y):
    y.view(len(y), -1)[:, ::3] = 0
    return y


def write_through_a_view():
    return Net(_masked)


def fixed_strides():
    return Net(lambda y: y.as_strided((len(y), 64), (64, 1)))


def scripted_view():
    return Net(torch.jit.script(Flat()))


def checkpointed_view():
    return Net(lambda y: checkpoint(lambda y: y.view(len(y), -1).sin(), y, use_reentrant=False))


def checkpointed_dropout():
    return Net(lambda y: checkpoint(lambda y: F.dropout(y, 0.01).sin(), y, use_reentrant=False))


def fixed_noise():
    return Net(lambda y: y + 0.01 * torch.randn(4, generator=torch.Generator().manual_seed(1)))


def hook_from_the_seed():
    shift = 0.01 * torch.rand(()).item()
    net = Net(nn.Identity())
    net.stem.register_forward_hook(lambda layer, x, y: y + shift)
    return net


def moving_teacher():
    def follow(y):
        with torch.no_grad():
            net.teacher.weight.lerp_(net.head.weight, 0.1)
        return y

    net = Net(follow)
    net.teacher = nn.Linear(64, 3).requires_grad_(False)
    return net


def train(cli, name, *more):
    done = cli("train", *words(f"{__name__}.{name}", *more))
    assert done.status == 0, done.err
    return done.out


@pytest.mark.parametrize("build", [write_through_a_view, fixed_strides])
def test_relying_on_the_layout_is_refused_and_not_miscomputed(build):
    with pytest.raises(RuntimeError, match="contiguous"):
        use_fast_layers(build())(torch.randn(2, 3, 8, 8))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["write_through_a_view", "scripted_view", "checkpointed_view"])
def test_a_run_that_relies_on_the_layout_trains_on_stock_pytorch(cli, name):
    assert "reference, fp32" in train(cli, name)


def test_view_as_and_vmap():
    stock = Net(lambda y: torch.vmap(F.linear, (0, None))(y, torch.eye(4)).view_as(y.flatten(1)))
    images = torch.randn(2, 3, 8, 8)
    fast = use_fast_layers(copy.deepcopy(stock), torch.float32)
    torch.testing.assert_close(fast(images), stock(images))


def test_a_reentrant_checkpoint_draws_the_same_mask_again():
    masks = []

    def block(y):
        masks.append((y := F.dropout(y)) == 0)
        return y

    model = use_fast_layers(Net(lambda y: checkpoint(block, y, use_reentrant=True)))
    model(torch.randn(2, 3, 8, 8)).sum().backward()
    assert masks[0].equal(masks[1])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("checkpointed_dropout", "repeat random"),
        ("fixed_noise", "Generator"),
        ("moving_teacher", "frozen weight"),
    ],
)
def test_what_a_graph_would_get_slightly_wrong_is_not_compiled(cli, interpreted, name, said):
    assert said in train(cli, name, "compile=true")


def test_seeds_do_not_share_what_a_hook_holds(cli, interpreted):
    from wdro_bench.training import acceleration

    for seed in 1, 2:
        assert "without" not in train(cli, "hook_from_the_seed", "compile=true", f"seed={seed}")
    assert len(acceleration._known) == len(tiny.folders()) == 2


class Shuffle(Perturbation):
    def draw(self, rng, shape):
        return rng.permutation(shape[0])

    def forward(self, model, images, targets, draws):
        if len(images) == 8 and draws.max() >= 8:
            pytest.fail("on a GPU, this index would end the process")
        return (images + images[draws.long()]) / 2, targets


def test_draws_that_index_the_batch_are_checked_whole(cli, interpreted):
    own = f"method.perturbation={{_target_:{__name__}.Shuffle}}", "batch_size=16", "compile=true"
    assert "without" not in train(cli, "hook_from_the_seed", "method=erm", *own)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.list, self.options, self.tensor = [1], types.SimpleNamespace(by=1), torch.ones(())
        self.number = np.float64(1)

    def forward(self, y):
        return y * self.list[0] * self.options.by * self.tensor * self.number


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part.list.insert(0, 2),
        lambda part: setattr(part.options, "by", 2),
        lambda part: setattr(part, "number", np.float64(2)),
        lambda part: part.tensor.fill_(2),
    ],
)
def test_a_compiled_objective_follows_any_attribute(interpreted, change):
    assert_as_stock(lambda: Net(Scaled()), 2, between=lambda model, _: change(model.middle))


def test_a_compiled_objective_follows_weights_that_are_assigned(interpreted):
    def assign(model, _):
        model.load_state_dict(model.state_dict(), assign=True)

    assert_as_stock(lambda: Net(nn.Identity()), 2, between=assign)


def test_its_checks_leave_the_weights_alone(interpreted):
    assert_as_stock(moving_teacher)


def test_an_objectives_own_weights_keep_their_gradient(interpreted):
    class Learnt(SquaredGradient):
        def forward(self, gradient):
            return super().forward(gradient) * self.weight

    penalty, model = Learnt(0.5), Net(nn.Identity())
    penalty.weight = nn.Parameter(torch.ones(()))
    objective = compile_objective(Objective(3, penalty=penalty))
    with pytest.warns(UserWarning, match="weights of its own"):
        for _ in range(3):
            penalty.zero_grad()
            objective(model, torch.randn(3, 3, 8, 8), torch.arange(3)).total.backward()
    assert penalty.weight.grad > 0
