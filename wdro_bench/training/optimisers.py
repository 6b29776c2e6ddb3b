"""How the weights move. An optimiser works on flat vectors, and keeps its state in `moments`."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from wdro_bench.config.registry import built_in
from wdro_bench.training.weights import Layout

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Liu et al. (2025): about the size of Adam's steps, so that one lr and weight decay suit both.
STEP_RMS = 0.2


@dataclass(frozen=True)
class Optimiser:
    layout: Layout
    dtype: torch.dtype
    """For any products of matrices."""
    moments: ClassVar[tuple[str, ...]]
    """Vectors that start at zero and are saved by these names. The first follows the gradient."""

    def step_size(self, lr: float, step: int) -> float:
        """Worked out on the host, for steps from 1 on."""
        return lr

    def move(self, gradient: Tensor, moments: list[Tensor], size: Tensor, lr: Tensor) -> Tensor:
        """Update the moments in place, and give what to subtract from the weights."""
        raise NotImplementedError


@built_in("optimiser", "adam")
class Adam(Optimiser):
    """As TensorFlow has it, which corrects the step size and not the moments. That scales its ε."""

    moments = ("adam_mean", "adam_square")

    def step_size(self, lr: float, step: int) -> float:
        return lr * (math.sqrt(1 - ADAM_BETAS[1] ** step) / (1 - ADAM_BETAS[0] ** step))

    def move(self, gradient: Tensor, moments: list[Tensor], size: Tensor, lr: Tensor) -> Tensor:
        mean, square = moments
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient * gradient, 1 - ADAM_BETAS[1])
        return size * mean / (square.sqrt() + ADAM_EPSILON)


@built_in("optimiser", "muon")
class Muon(Adam):
    """Jordan et al. (2024): convolution kernels follow their momentum, made nearly orthogonal."""

    def move(self, gradient: Tensor, moments: list[Tensor], size: Tensor, lr: Tensor) -> Tensor:
        moves = self.layout.split(super().move(gradient, moments, size, lr))
        momenta = self.layout.convolutions(gradient.lerp(moments[0], ADAM_BETAS[0]))  # Nesterov's
        alike = defaultdict(list)
        for name, momentum in momenta.items():
            alike[momentum.shape].append(name)
        for shape, names in alike.items():
            batch = orthogonalise(torch.stack([momenta[name] for name in names]), self.dtype)
            directions = zip(names, batch * STEP_RMS * math.sqrt(max(shape)), strict=True)
            moves |= {name: lr * direction.flatten() for name, direction in directions}
        return self.layout.join(moves.values())


def orthogonalise(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """A batch of matrices, each with its singular values brought to between 0.65 and 1.25."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, dtype).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)).to(dtype)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)
