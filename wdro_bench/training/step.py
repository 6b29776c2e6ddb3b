"""One training step, as a function of tensors alone: the same code eager, compiled or graphed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wdro_bench.data.augment import take_batch
from wdro_bench.objective import Loss, Objective
from wdro_bench.records import TRAINING_COLUMNS
from wdro_bench.training.muon import muon_directions
from wdro_bench.training.weights import Layout

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8
VECTORS = ("weights", "average", "adam_mean", "adam_square")

State = dict[str, Tensor]
"""`VECTORS`, the mask `kernels`, and the buffers of the network and of the objective."""


class Feed(NamedTuple):
    """What the host prepares for a step."""

    plan: Tensor
    draws: Tensor
    rates: Tensor


StepFunction = Callable[[State, Tensor, Tensor, Feed], Tensor]


def rates(step: int, lr: float, weight_decay: float, average_decay: float) -> list[float]:
    """Adam's and Muon's step sizes, the kernels' shrinkage and the average's pull, from step 1."""
    # TensorFlow's Adam corrects the step size and not the moments, which scales its ε.
    correction = math.sqrt(1 - ADAM_BETAS[1] ** step) / (1 - ADAM_BETAS[0] ** step)
    return [lr * correction, lr, lr * weight_decay, 1 - average_decay]


class Learner(nn.Module):
    """A network and its objective. Their tensors come from the `State`, not from the modules."""

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        channels_last: bool,
        muon_dtype: torch.dtype | None = None,
    ) -> None:
        """With `muon_dtype`, convolution kernels follow Muon, computed in that type."""
        super().__init__()
        self.network, self.objective, self.muon_dtype = network.train(), objective, muon_dtype
        trained = {name: p.shape for name, p in network.named_parameters() if p.requires_grad}
        self.layout = Layout(trained, channels_last)

    def forward(self, images: Tensor, labels: Tensor, draws: Tensor) -> Loss:
        return self.objective(self.network, images, labels, draws)

    def initial_state(self) -> State:
        weights = self.layout.pack(dict(self.network.named_parameters()))
        vectors = weights, weights.clone(), torch.zeros_like(weights), torch.zeros_like(weights)
        buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
        kernels = self.layout.kernels().to(weights)
        return dict(zip(VECTORS, vectors, strict=True)) | {"kernels": kernels} | buffers

    def gradient(
        self, weights: Tensor, state: State, images: Tensor, labels: Tensor, draws: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss's gradient at `weights`, and its log. Moves the running statistics."""
        leaves = {
            f"network.{name}": weight.detach().requires_grad_()
            for name, weight in self.layout.unpack(weights).items()
        }
        buffers = {name: tensor for name, tensor in state.items() if "." in name}
        if not self.layout.channels_last:
            images = images.contiguous()
        used = leaves | buffers
        loss = torch.func.functional_call(self, used, (images, labels, draws))
        for name, buffer in buffers.items():
            if used[name] is not buffer:  # a module assigned to it, as in `self.n = self.n + 1`
                buffer.copy_(used[name].detach())
        gradients = torch.autograd.grad(loss.total, list(leaves.values()), materialize_grads=True)
        return self.layout.join(gradients), loss.log

    def update(
        self, state: State, images: Tensor, labels: Tensor, draws: Tensor, rates: Tensor
    ) -> Tensor:
        """Average, decay, differentiate, move. Gives `TRAINING_COLUMNS`, NaN where unused."""
        weights, average, mean, square = (state[name] for name in VECTORS)
        step_size, muon_step_size, shrinkage, pull = rates
        average.lerp_(weights, pull)
        decayed = weights - shrinkage * state["kernels"] * weights
        gradient, log = self.gradient(decayed, state, images, labels, draws)
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient * gradient, 1 - ADAM_BETAS[1])
        move = step_size * mean / (square.sqrt() + ADAM_EPSILON)
        if self.muon_dtype:
            momenta = self.layout.convolutions(gradient.lerp(mean, ADAM_BETAS[0]))  # Nesterov's
            directions = muon_directions(momenta, self.muon_dtype)
            moves = {name: muon_step_size * d.flatten() for name, d in directions.items()}
            move = self.layout.join((self.layout.split(move) | moves).values())
        weights.copy_(decayed - move)
        unused = torch.full_like(log["loss"], math.nan)
        return torch.stack([log.get(name, unused) for name in TRAINING_COLUMNS])

    def step(self, state: State, images: Tensor, labels: Tensor, feed: Feed) -> Tensor:
        """Update on the planned batch. `images` and `labels` are the whole training set."""
        return self.update(state, *take_batch(images, labels, feed.plan), feed.draws, feed.rates)
