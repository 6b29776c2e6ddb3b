"""`use_fast_layers` and `compile_objective` in the user's own training loop."""

import copy
import subprocess
import sys
import warnings

import pytest
import torch

from tests import nets, tiny
from wdro_bench.fast import compile_objective, use_fast_layers
from wdro_bench.hardware import full_float32
from wdro_bench.objective import Adversarial, Mixup, Objective, SquaredGradient

OPTIMISERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.05, momentum=0.9, weight_decay=0.1),
    "adamw": lambda weights: torch.optim.AdamW(weights, 0.01, fused=True),
}


@full_float32()
def trained(model, *, fast, device="cpu", optimiser="sgd", perturbation=Mixup, between=None):
    """With two batches to a step, a smaller batch now and then, and a test on the way."""
    objective = Objective(3, penalty=SquaredGradient(0.5), perturbation=perturbation()).to(device)
    model, loss_of = model.to(device), compile_objective(objective) if fast else objective
    stepper = OPTIMISERS[optimiser](model.parameters())
    if fast:
        use_fast_layers(model, torch.float32)
    data = torch.Generator().manual_seed(torch.distributed.get_rank() if is_distributed() else 0)
    torch.manual_seed(0)
    for step in range(6):
        stepper.zero_grad()
        for size in 6, 4 if step == 4 else 6:
            images = torch.randn(size, 3, 8, 8, generator=data).to(device)
            loss = loss_of(model, images, torch.arange(size, device=device) % 3)
            (loss.total / 2).backward()
        stepper.step()
        if between and step == 2:
            between(model, objective)
        with torch.no_grad():
            model.eval()(images)
        model.train()
    return model.state_dict() | loss.log, len(getattr(loss_of, "functions", ()))


def is_distributed():
    return torch.distributed.is_initialized()


def assert_as_stock(build, compilations=1, **options):
    (ours, compiled), (theirs, _) = (trained(build(), fast=f, **options) for f in (True, False))
    torch.testing.assert_close(ours, theirs, rtol=2e-3, atol=2e-4)
    assert compiled == compilations


@pytest.mark.filterwarnings("error:Going on without")
def test_really_compiled_it_trains_as_stock_pytorch_does(device):
    # A GPU draws a stock dropout's mask in another order.
    assert_as_stock(
        nets.with_dropout if device.type == "cpu" else nets.block_used_twice, device=device
    )


@pytest.mark.parametrize("name", ["frozen_backbone", "unused_weight", "tied_weights"])
def test_with_another_optimiser_and_other_models(interpreted, name):
    def build():
        model = getattr(nets, name, nets.tied_weights)()
        model.register_parameter(
            "unused", torch.nn.Parameter(torch.ones(2)) if name == "unused_weight" else None
        )
        return model.to(memory_format=torch.channels_last)

    assert_as_stock(build, optimiser="adamw", perturbation=lambda: Adversarial(0.1))


@pytest.mark.parametrize(
    ("change", "compilations"),
    [
        (lambda model, objective: objective.penalty.gamma.fill_(2), 1),
        (lambda model, objective: setattr(model[5], "p", 0.1), 2),
        (lambda model, objective: model[0].requires_grad_(False), 2),
    ],
)
def test_it_follows_what_the_loop_changes(interpreted, change, compilations):
    assert_as_stock(nets.with_dropout, compilations, between=change)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("tensor_attribute", "freeze network.seen"),
        ("numpy_noise", "drawn from NumPy"),
        ("branching_on_data", "branch on it"),
        ("late_phase", "freeze network.calls"),
    ],
)
def test_what_cannot_be_compiled_is_said_once_and_still_trains(interpreted, name, said):
    found = []
    for fast in True, False:
        nets.np.random.seed(0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            found.append(trained(getattr(nets, name)(), fast=fast)[0])
        ours = [str(one.message) for one in caught if "Going on without" in str(one.message)]
        assert len(ours) == fast and all(said in text for text in ours)
    torch.testing.assert_close(*found, rtol=2e-3, atol=2e-4)


WEIGHT = 1


class Scaled(torch.nn.Module):
    def forward(self, x):
        return WEIGHT * x


def test_it_follows_a_global_variable(interpreted):
    def build():
        globals()["WEIGHT"] = 1
        return nets.tied_weights().append(Scaled())

    assert_as_stock(build, 2, between=lambda *_: globals().update(WEIGHT=0.5))


def one_process():
    rank = int(sys.argv[1])
    torch.distributed.init_process_group("gloo", "file://" + sys.argv[2], rank=rank, world_size=2)
    warnings.filterwarnings("error", "Going on without")
    parallel = torch.nn.parallel.DistributedDataParallel
    torch._inductor.standalone_compile = lambda graph, *_, **__: torch.no_grad()(graph)
    for perturbation in Mixup, lambda: Adversarial(0.1):
        assert_as_stock(lambda: parallel(nets.with_dropout()), perturbation=perturbation)
    weight = trained(parallel(nets.with_dropout()), fast=True)[0]["module.0.weight"]
    torch.distributed.broadcast(first := copy.deepcopy(weight), 0)
    assert weight.equal(first) and not weight.equal(nets.with_dropout()[0].weight)


def test_two_processes_average_their_gradients(tmp_path):
    program = f"import torch._inductor; from {__name__} import one_process; one_process()"
    command = [sys.executable, "-c", program]
    processes = [
        subprocess.Popen([*command, r, tmp_path / "store"], cwd=tiny.CHECKOUT) for r in "01"
    ]
    assert [process.wait(timeout=200) for process in processes] == [0, 0]
