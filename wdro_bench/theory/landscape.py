"""A caller's torch loss around fixed points, probed at moves away from them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from wdro_bench.errors import UserError
from wdro_bench.theory import inputs

LossFunction = Callable[[Tensor], Tensor]
MAX_ENTRIES = 10_000_000


class Probe(NamedTuple):
    """A move of each point, with the loss and its gradient there: float64, one row per point."""

    moves: Tensor
    losses: Tensor
    gradients: Tensor

    def where(self, keep: Tensor, other: "Probe") -> "Probe":
        return Probe(
            torch.where(keep[:, None], self.moves, other.moves),
            torch.where(keep, self.losses, other.losses),
            torch.where(keep[:, None], self.gradients, other.gradients),
        )


class Landscape:
    """h always gets all n points in order, so it may close over per-point labels."""

    def __init__(
        self, h: LossFunction, points: ArrayLike | Tensor, weights: ArrayLike | None
    ) -> None:
        if not callable(h):
            raise UserError(f"h must be a torch function from (n, d) to (n,), not {h!r}")
        self.h = h
        self.points = torch.from_numpy(inputs.as_points("points", points).copy())
        inputs.check_size("points", self.points.numel(), MAX_ENTRIES, "entries")
        self.weights = torch.from_numpy(inputs.as_weights("weights", weights, len(self.points)))
        # A tensor tells us the type and the device that h works in.
        typed = isinstance(points, Tensor) and points.is_floating_point()
        self.template = torch.as_tensor(points if typed else self.points).detach()
        self.origin = self.probe(torch.zeros_like(self.points))
        if not self.origin.losses.isfinite().all():
            raise UserError("h or its gradient is NaN or infinite at some of the points")
        self.risk = self.mean(self.origin.losses)
        self.precision = torch.finfo(self.template.dtype).eps

    def mean(self, values: Tensor) -> float:
        return float(self.weights @ torch.where(self.weights > 0, values, 0))

    def moved(self, moves: Tensor) -> Tensor:
        """The moved points, in the type and on the device that h takes."""
        return (self.points + moves).to(self.template)

    @torch.enable_grad()
    def probe(self, moves: Tensor) -> Probe:
        """Where h is undefined or overflows, the loss is −∞, so that no search goes there."""
        points = self.moved(moves).requires_grad_()
        losses = self.h(points)
        if not isinstance(losses, Tensor) or losses.shape != (len(points),):
            got = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
            raise UserError(f"h must return a tensor of shape ({len(points)},), not {got}")
        if not losses.requires_grad:
            raise UserError("h must be differentiable by torch: its result has no gradient")
        (gradients,) = torch.autograd.grad(losses.sum(), points, materialize_grads=True)
        losses, gradients = losses.detach().to(moves), gradients.to(moves)
        valid = (losses + gradients.sum(1)).isfinite()
        return Probe(moves, losses.where(valid, -torch.inf), gradients.where(valid[:, None], 0))

    def check_smoothness(self, probe: Probe, smoothness: float) -> None:
        """Refuse a constant that the gradients seen so far contradict."""
        change = (probe.gradients - self.origin.gradients).norm(dim=1)
        lengths = probe.moves.norm(dim=1)
        scale = self.origin.gradients.norm(dim=1) + change + smoothness * self.points.norm(dim=1)
        broken = (change > smoothness * lengths + 1000 * self.precision * scale) & (lengths > 0)
        if broken.any():
            raise UserError(
                f"smoothness={smoothness:g} is too small: the gradient of h changes by "
                f"{(change / lengths)[broken].max():.4g} per unit of distance"
            )
