"""Muon (Jordan et al. 2024): each kernel moves along its momentum, made nearly orthogonal."""

import math
from collections import defaultdict

import torch
from torch import Tensor

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Liu et al. (2025): about the size of Adam's steps, so that one lr and weight decay suit both.
STEP_RMS = 0.2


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


def muon_directions(momenta: dict[str, Tensor], dtype: torch.dtype) -> dict[str, Tensor]:
    """For kernels as matrices with a row per output. Those of one shape go in one batch."""
    alike = defaultdict(list)
    for name, momentum in momenta.items():
        alike[momentum.shape].append(name)
    directions: dict[str, Tensor] = {}
    for shape, names in alike.items():
        batch = orthogonalise(torch.stack([momenta[name] for name in names]), dtype)
        directions |= dict(zip(names, batch * STEP_RMS * math.sqrt(max(shape)), strict=True))
    return directions
