"""What an ordinary network needs before it can be differentiated twice."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from wdro_bench.errors import UserError


def _hardsigmoid_backward(gradient: Tensor, x: Tensor) -> Tensor:
    return torch.where(x.abs() < 3, gradient / 6, 0)


# PyTorch's own has no derivative. Registered with the dispatcher, this one also serves a forward
# pass that activation checkpointing repeats.
_aten = torch.library.Library("aten", "IMPL")
for _key in "AutogradCPU", "AutogradCUDA":
    _aten.impl("hardsigmoid_backward", _hardsigmoid_backward, _key)


def under_autocast(device: torch.device) -> bool:
    return torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)


@contextlib.contextmanager
def twice_differentiable(device: torch.device) -> Iterator[None]:
    """Fused attention has no second derivative, and autocast would round a penalty's away."""
    with sdpa_kernel(SDPBackend.MATH), contextlib.ExitStack() as stack:
        if under_autocast(device):
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def shield_from_autocast(loss: Tensor) -> None:
    """For a `backward()` that is called inside autocast too. Each node starts from that setting."""
    kind, waiting, seen = loss.device.type, [loss.grad_fn], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            # A weight's own node leads nowhere, and would keep its hooks from step to step.
            if earlier := [before for before, _ in node.next_functions]:
                node.register_prehook(lambda _: torch.set_autocast_enabled(kind, False))
                waiting += earlier


def refuse_autocast(network: nn.Module) -> None:
    """For a network under a penalty, which may turn autocast on again in its own `forward`."""

    def check(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if inputs and under_autocast(inputs[0].device):
            raise UserError("turns on autocast, which rounds away a penalty's gradient. Remove it")

    for layer in network.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_pre_hook(check)
