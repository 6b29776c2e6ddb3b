"""Local perturbations of a training batch (Definition 2 of the paper).

Randomness comes in as `draws`, made on the host. A step is then a pure function of its inputs,
which exact resuming, compilation and CUDA graphs all rely on.
"""

from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from wdro_bench.config.fields import Exponent, Fraction, InnerSteps, NonNegative, Positive
from wdro_bench.config.registry import built_in
from wdro_bench.objective.ascent import climb, cross_entropies, input_gradient, loss_gradient
from wdro_bench.objective.derivatives import twice_differentiable
from wdro_bench.objective.norms import per_example, steepest
from wdro_bench.objective.substitution import frozen

Batch = tuple[Tensor, Tensor]
Shape = tuple[int, ...]


class Perturbation(nn.Module):
    """`forward(model, images, targets, draws)` gives new images and class probabilities."""

    norm: float = 2
    """The ℓ_norm in which the perturbation's size is logged."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> NDArray[np.floating]:
        """The random numbers for one batch of images of this shape."""
        return np.empty(0)


@built_in("perturbation", "mixup", keys={"alpha": "mixup_alpha"})
class Mixup(Perturbation):
    """Blend each example with its partner in the reversed batch, keeping the larger share."""

    not_in_graph = ("alpha",)

    def __init__(self, alpha: Annotated[Positive, Field(ge=1e-6)] = 0.5) -> None:
        super().__init__()
        self.alpha = alpha

    def draw(self, rng: np.random.Generator, shape: Shape) -> NDArray[np.floating]:
        return rng.beta(self.alpha, self.alpha, shape[0])

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        share = torch.maximum(draws, 1 - draws)
        images, targets = (x.flip(0).lerp(x, per_example(share, x)) for x in (images, targets))
        return images, targets


class _PerValue(Perturbation):
    """Changes each input value with probability `rate`."""

    rate: Tensor

    def __init__(self, rate: Fraction) -> None:
        super().__init__()
        self.rate = nn.Buffer(torch.tensor(rate))

    def draw(self, rng: np.random.Generator, shape: Shape) -> NDArray[np.floating]:
        return rng.random(shape, dtype=np.float32)


@built_in("perturbation", "masking")
class Masking(_PerValue):
    """Set a random share of the input values to zero."""

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        return images.masked_fill(draws < self.rate, 0), targets


@built_in("perturbation", "salt_pepper")
class SaltPepper(_PerValue):
    """Set a random share of the input values to −1 or 1: training on the test noise."""

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        salted = images.masked_fill(draws < self.rate, 1)
        return salted.masked_fill(draws < self.rate / 2, -1), targets


class _InBall(Perturbation):
    """Searches the ℓ_norm ball of radius `size` around each input."""

    size: Tensor

    def __init__(self, size: NonNegative, norm: Exponent = 2, steps: InnerSteps = 1) -> None:
        super().__init__()
        self.size = nn.Buffer(torch.tensor(size))
        self.norm, self.steps = norm, steps


@built_in("perturbation", "adversarial", keys={"steps": "inner_steps"})
class Adversarial(_InBall):
    """Move each input to raise its loss."""

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        moved = images
        with frozen(model):
            for _ in range(self.steps):
                gradient, _ = loss_gradient(model, moved, targets)
                moved = climb(images, moved, gradient, self.size, self.norm, self.steps)
        return moved, targets


@built_in("perturbation", "virtual", keys={"steps": "inner_steps"})
class VirtualAdversarial(_InBall):
    """Move each input to change its prediction most, in KL divergence. Needs no label."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> NDArray[np.floating]:
        return rng.standard_normal(shape, dtype=np.float32)

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        direction = draws
        with frozen(model), torch.enable_grad(), twice_differentiable(images.device):
            origin = images.detach().requires_grad_()
            logits = model(origin)
            predicted = logits.detach().softmax(1)
            divergence = F.cross_entropy(logits, predicted, reduction="sum")
            slope = input_gradient(divergence, origin, create_graph=True)
            # Power iteration on the exact Hessian: bfloat16 would drown a finite difference.
            for _ in range(self.steps):
                (curved,) = torch.autograd.grad(slope, origin, direction, retain_graph=True)
                direction = steepest(curved, self.norm)
        ahead, behind = images + self.size * direction, images - self.size * direction
        with frozen(model):
            changes = [cross_entropies(model(x), predicted) for x in (ahead, behind)]
        return torch.where(per_example(changes[0] >= changes[1], images), ahead, behind), targets


@built_in("perturbation", "wrm", keys={"steps": "inner_steps"})
class RobustSurrogate(Perturbation):
    """Move each input to the maximiser of h(z) − multiplier · ½‖z − x‖₂² (WRM, Sinha et al.).

    The iteration converges where the multiplier exceeds the Lipschitz constant of ∇h. For a ReLU
    network it is a heuristic.
    """

    multiplier: Tensor

    def __init__(self, multiplier: Positive, steps: InnerSteps = 3) -> None:
        super().__init__()
        self.multiplier = nn.Buffer(torch.tensor(multiplier))
        self.steps = steps

    def forward(self, model: nn.Module, images: Tensor, targets: Tensor, draws: Tensor) -> Batch:
        moved = images
        with frozen(model):
            for _ in range(self.steps):
                moved = images + loss_gradient(model, moved, targets)[0] / self.multiplier
        return moved, targets
