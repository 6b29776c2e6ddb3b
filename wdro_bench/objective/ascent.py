"""Climbing the loss in the input, for adversarial training and for attacks."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from wdro_bench.errors import UserError
from wdro_bench.objective.norms import project, steepest

Classifier = Callable[[Tensor], Tensor]
Losses = Callable[[Tensor, Tensor], Tensor]


def cross_entropies(logits: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(logits, targets, reduction="none")


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """Of a wrong class. The cross-entropy is its softplus, so both rise in the same direction.

    Unlike the cross-entropy's, its gradient does not underflow where the model is sure.
    """
    others = logits.scatter(1, labels[:, None], -math.inf)
    return others.logsumexp(1) - logits.gather(1, labels[:, None])[:, 0]


@torch.enable_grad()
def loss_gradient(
    classify: Classifier, images: Tensor, targets: Tensor, losses: Losses = cross_entropies
) -> tuple[Tensor, Tensor]:
    """The input gradient of the summed losses, and the logits."""
    images = images.detach().requires_grad_()
    logits = classify(images)
    return input_gradient(losses(logits, targets).sum(), images), logits.detach()


def input_gradient(loss: Tensor, images: Tensor, *, create_graph: bool = False) -> Tensor:
    gradient = None
    if loss.requires_grad:
        (gradient,) = torch.autograd.grad(
            loss, images, create_graph=create_graph, allow_unused=True
        )
    if gradient is None:
        raise UserError(
            "has no gradient in its input, which penalties and attacks need. Look for "
            "torch.no_grad() or detach(), and freeze weights with requires_grad_(False) instead"
        )
    return gradient


def climb(
    images: Tensor, moved: Tensor, gradient: Tensor, size: float | Tensor, norm: float, steps: int
) -> Tensor:
    """One of `steps` steps of projected steepest ascent within `size` of each image."""
    # Together the steps can cross the ball, with some to spare (Madry et al., 2018).
    stride = size * min(1, 2.5 / steps)
    return images + project(moved + stride * steepest(gradient, norm) - images, size, norm)
