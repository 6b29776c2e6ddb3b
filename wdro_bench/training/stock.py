"""A training step written the usual way in PyTorch: the baseline for `wdro-bench bench`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn


def stock_step(
    model: nn.Module, images: torch.Tensor, labels: torch.Tensor, gamma: float | None, tuned: bool
) -> Callable[[], None]:
    """Steps on one fixed batch. `tuned` turns on every stock switch that stays correct.

    With a penalty those do not include autocast, which loses its gradient, or `torch.compile`,
    which cannot differentiate twice.
    """
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = model.to(images.device, memory_format=layout)  # type: ignore[call-overload]
    images = images.contiguous(memory_format=layout).requires_grad_(bool(gamma))
    weights = list(model.parameters())
    averages = [weight.detach().clone() for weight in weights]
    adam = torch.optim.Adam(weights, 0.002, fused=tuned or None)
    mixed = tuned and not gamma
    mode = "reduce-overhead" if images.is_cuda else None  # CUDA graphs
    classify = torch.compile(model, mode=mode) if mixed else model

    def step() -> None:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=mixed):
            loss = F.cross_entropy(classify(images), labels)
        if gamma:
            (gradient,) = torch.autograd.grad(loss, images, create_graph=True)
            loss = loss + gamma * len(images) * gradient.square().sum()
        adam.zero_grad()
        loss.backward(inputs=weights)
        adam.step()
        with torch.no_grad():
            torch._foreach_lerp_(averages, weights, 0.001)

    return step
