"""Penalties on the loss's input gradient.

Numbers are buffers, not floats, so that one compiled step serves every value of them.
"""

import torch
from torch import Tensor, nn

from wdro_bench.config.fields import Exponent, NonNegative
from wdro_bench.config.registry import built_in
from wdro_bench.objective.norms import gradient_moment


class Penalty(nn.Module):
    """`forward(gradient)` maps a batch of input gradients to the scalar added to the loss."""

    def statistics(self, gradient: Tensor) -> dict[str, Tensor]:
        """Scalars for the training log."""
        return {"gradient_norm": gradient_moment(gradient, p=2, norm=2)}


@built_in("penalty", "squared")
class SquaredGradient(Penalty):
    """γ · mean ‖∇h‖₂², which the paper's experiments train on."""

    gamma: Tensor

    def __init__(self, gamma: NonNegative) -> None:
        super().__init__()
        self.gamma = nn.Buffer(torch.tensor(gamma))

    def forward(self, gradient: Tensor) -> Tensor:
        return self.gamma * gradient.square().sum() / len(gradient)

    def statistics(self, gradient: Tensor) -> dict[str, Tensor]:
        logged = super().statistics(gradient)
        # The radius at which eq. (7) has the same stationary points.
        return logged | {"radius": 2 * self.gamma * logged["gradient_norm"]}


@built_in("penalty", "wasserstein")
class Wasserstein(Penalty):
    """Radius · G: the paper's eq. (7), or eq. (8) on perturbed data."""

    radius: Tensor

    def __init__(self, radius: NonNegative, p: Exponent = 2, norm: Exponent = 2) -> None:
        super().__init__()
        self.radius = nn.Buffer(torch.tensor(radius))
        self.p, self.norm = p, norm

    def forward(self, gradient: Tensor) -> Tensor:
        return self.radius * gradient_moment(gradient, self.p, self.norm)

    def statistics(self, gradient: Tensor) -> dict[str, Tensor]:
        moment = gradient_moment(gradient, self.p, self.norm)
        return {"gradient_norm": moment, "radius": self.radius}
