"""Norms of a batch, one per example, with their duals."""

import math

import torch
from torch import Tensor


def conjugate(exponent: float) -> float:
    """Hölder's conjugate: 1/r + 1/r* = 1."""
    if exponent == 1:
        return math.inf
    return 1.0 if exponent == math.inf else exponent / (exponent - 1)


def per_example(values: Tensor, batch: Tensor) -> Tensor:
    """One value per example, shaped to broadcast over `batch`."""
    return values.reshape(-1, *[1] * (batch.dim() - 1))


def _largest(x: Tensor) -> Tensor:
    """Each example's largest magnitude, as a constant that is safe to divide by."""
    largest = x.detach().abs().amax(tuple(range(1, x.dim())))
    return torch.where(largest > 0, largest, 1)


def vector_norm(x: Tensor, index: float) -> Tensor:
    """The ℓ_index norm over all axes but the first. Its gradient at zero is zero."""
    axes = tuple(range(1, x.dim()))
    if index in (1, 2, math.inf):
        return torch.linalg.vector_norm(x, index, dim=axes)
    # High powers of small gradients would underflow.
    largest = _largest(x)
    return largest * torch.linalg.vector_norm(x / per_example(largest, x), index, dim=axes)


def steepest(gradient: Tensor, index: float) -> Tensor:
    """For each example, the direction of ℓ_index length 1 that climbs most; zero where flat."""
    if index == math.inf:
        return gradient.sign()
    relative = gradient.abs() / per_example(_largest(gradient), gradient)
    # For ℓ1, tied axes share the step.
    shape = (relative == 1).to(gradient.dtype) if index == 1 else relative ** (1 / (index - 1))
    return gradient.sign() * shape / per_example(vector_norm(shape, index).clamp_min(1), gradient)


def project(shift: Tensor, radius: float | Tensor, index: float) -> Tensor:
    """Bring each example into the ℓ_index ball: by clipping for ℓ∞, otherwise by shrinking."""
    if index == math.inf:
        return shift.clamp(-radius, radius)  # type: ignore[arg-type]
    length = vector_norm(shift, index)
    return shift * per_example(torch.where(length > radius, radius / length, 1), shift)


def gradient_moment(
    gradient: Tensor, p: float, norm: float, weights: Tensor | None = None
) -> Tensor:
    """G = (E ‖∇h‖_*^p*)^(1/p*), the loss's first-order rise per unit of Wasserstein radius."""
    lengths, power = vector_norm(gradient, conjugate(norm)), conjugate(p)
    if weights is None:
        scaled = lengths * len(lengths) ** (-1 / power)
    else:
        scaled = lengths * torch.where(weights > 0, weights ** (1 / power), 0)
    return vector_norm(scaled[None], power)[0]
