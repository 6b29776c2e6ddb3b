"""Climbing the loss in the input, for adversarial training and for attacks."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wdro_bench.objective.norms import project, steepest

Classifier = Callable[[Tensor], Tensor]


def frozen(model: nn.Module) -> Classifier:
    """The model as a function of its input alone: no weight gradients, no statistics updated."""

    def classify(images: Tensor) -> Tensor:
        weights = {name: weight.detach() for name, weight in model.named_parameters()}
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        return torch.func.functional_call(model, (weights, buffers), (images,))

    return classify


@torch.enable_grad()
def loss_gradient(classify: Classifier, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The input gradient of the summed cross-entropy, and the logits."""
    images = images.detach().requires_grad_()
    logits = classify(images)
    (gradient,) = torch.autograd.grad(F.cross_entropy(logits, targets, reduction="sum"), images)
    return gradient, logits.detach()


def ascend(
    classify: Classifier,
    images: Tensor,
    targets: Tensor,
    *,
    size: float | Tensor,
    norm: float,
    steps: int,
    start: Tensor | None = None,
    bounds: tuple[float, float] | None = None,
) -> Tensor:
    """Projected steepest ascent within `size` of each image. One step is FGSM, several PGD."""
    # Together the steps can cross the ball, with some to spare (Madry et al., 2018).
    stride = size * min(1, 2.5 / steps)
    moved = images if start is None else start
    for _ in range(steps):
        gradient, _ = loss_gradient(classify, moved, targets)
        moved = images + project(moved + stride * steepest(gradient, norm) - images, size, norm)
        if bounds:
            moved = moved.clamp(*bounds)
    return moved
