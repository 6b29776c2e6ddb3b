"""Accuracy, loss and input-gradient norms of a network, per test image."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from wdro_bench.data.augment import to_input
from wdro_bench.errors import RunError
from wdro_bench.hardware import full_float32
from wdro_bench.models.layers import is_of_our_layers
from wdro_bench.models.wide_resnet import Block
from wdro_bench.objective.ascent import Losses, cross_entropies, loss_gradient
from wdro_bench.records import Condition, Measurement

# Pixels in a batch: on a CPU few enough to stay in cache, on a GPU enough to fill it.
BATCH_PIXELS = {"cpu": 50 * 32 * 32, "cuda": 500 * 32 * 32}

Attack = Callable[[nn.Module, Tensor, Tensor], Tensor]
"""Gives the logits of the attacked images."""


def batches(count: int, size: int) -> list[slice]:
    """None of a single image, which batch norm and a model's `squeeze()` cannot take."""
    starts = [*range(0, max(1, count - 1), max(2, size)), count]
    return [slice(*bounds) for bounds in itertools.pairwise(starts)]


def memory_layout(model: nn.Module, device: torch.device) -> torch.memory_format:
    # Other people's networks may call .view(), and cuDNN's float32 prefers the usual layout.
    fast = device.type == "cpu" and is_of_our_layers(model)
    return torch.channels_last if fast else torch.contiguous_format


class Scores(NamedTuple):
    correct: NDArray[np.bool_]
    losses: NDArray[np.float32]
    norms: NDArray[np.float32]
    """ℓ∞ norms of the input gradient; empty unless asked for."""
    predicted_loss: float | None = None

    @property
    def accuracy(self) -> float:
        return 100 * int(self.correct.sum()) / len(self.correct)

    def measurement(self, condition: Condition) -> Measurement:
        return Measurement(
            condition=condition,
            accuracy=self.accuracy,
            loss=float(self.losses.mean(dtype=np.float64)),
            predicted_loss=self.predicted_loss,
            revision=condition.revision,
        )


class Evaluator:
    def __init__(self, model: nn.Module, device: torch.device) -> None:
        """Takes `model` over: it is no longer fit for training."""
        model.to(device).requires_grad_(False).eval()
        for block in [module for module in model.modules() if isinstance(module, Block)]:
            block.fold()
        self.layout = memory_layout(model, device)
        self.model, self.device = model.to(memory_format=self.layout), device

    @full_float32()
    @torch.no_grad()
    def scores(
        self,
        images: NDArray[np.uint8],
        labels: NDArray[np.int64],
        *,
        gradients: bool = False,
        attack: Attack | None = None,
        shifts: Tensor | None = None,
        keep_gradients: Tensor | None = None,
        gradient_of: Losses = cross_entropies,
    ) -> Scores:
        """`shifts` is added to the network's input. `keep_gradients` receives the gradients."""
        size = BATCH_PIXELS[self.device.type] // (images.shape[1] * images.shape[2])
        pixels, targets = (torch.from_numpy(array).to(self.device) for array in (images, labels))
        # Filled in place: small tensors kept between large ones would fragment the heap.
        correct = torch.empty_like(targets, dtype=torch.bool)
        losses = torch.empty_like(targets, dtype=torch.float32)
        norms = torch.empty_like(losses)
        for part in batches(len(targets), size):
            x, y = to_input(pixels[part]).contiguous(memory_format=self.layout), targets[part]
            if shifts is not None:
                x = x.add_(shifts[part])
            if attack:
                logits = attack(self.model, x, y)
            elif gradients:
                gradient, logits = loss_gradient(self.model, x, y, gradient_of)
                norms[part] = gradient.abs().amax((1, 2, 3))
                if keep_gradients is not None:
                    keep_gradients[part] = gradient
            else:
                logits = self.model(x)
            correct[part] = logits.argmax(1) == y
            losses[part] = cross_entropies(logits, y)
        if not losses.isfinite().all():
            raise RunError("the test loss is not finite: training has diverged. Try a lower lr.")
        norms = norms if gradients else norms[:0]
        return Scores(correct.cpu().numpy(), losses.cpu().numpy(), norms.cpu().numpy())
