"""One training step, as a function of tensors alone: the same code eager, compiled or graphed."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wdro_bench.data.augment import take_batch
from wdro_bench.errors import UserError
from wdro_bench.objective import Objective
from wdro_bench.objective.substitution import substituted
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


Gradients = tuple[dict[str, Tensor | None], dict[str, Tensor]]
"""By weight, with None for one that the loss did not reach; and the log."""

Example = tuple[Tensor, Tensor, Feed]
"""A step's arguments after its state: the training images, their labels and a feed."""

StepFunction = Callable[[State, Tensor, Tensor, Feed], Tensor]


def rates(step: int, lr: float, weight_decay: float, average_decay: float) -> list[float]:
    """Adam's and Muon's step sizes, the kernels' shrinkage and the average's pull, from step 1."""
    # TensorFlow's Adam corrects the step size and not the moments, which scales its ε.
    correction = math.sqrt(1 - ADAM_BETAS[1] ** step) / (1 - ADAM_BETAS[0] ** step)
    return [lr * correction, lr, lr * weight_decay, 1 - average_decay]


class Learner(nn.Module):
    """A network and its objective. Their weights come from the `State`."""

    live = False
    """Whether a step runs on the modules' own tensors, as an ordinary loop does.

    Any code then works. Otherwise the step depends on its arguments alone, and can be traced.
    """

    def __init__(
        self,
        network: nn.Module,
        objective: Objective,
        channels_last: bool,
        muon_dtype: torch.dtype | None = None,
    ) -> None:
        """With `muon_dtype`, convolution kernels follow Muon, computed in that type."""
        super().__init__()
        self.network, self.objective, self.muon_dtype = network, objective, muon_dtype
        trained = {name: p.shape for name, p in network.named_parameters() if p.requires_grad}
        self.layout = Layout(trained, channels_last)

    def initial_state(self) -> State:
        weights = self.layout.pack(dict(self.network.named_parameters()))
        vectors = weights, weights.clone(), torch.zeros_like(weights), torch.zeros_like(weights)
        buffers = {name: buffer.clone() for name, buffer in self.named_buffers()}
        kernels = self.layout.kernels().to(weights)
        return dict(zip(VECTORS, vectors, strict=True)) | {"kernels": kernels} | buffers

    def _pure_gradients(self, weights: State, state: State, *batch: Tensor) -> Gradients:
        leaves = {f"network.{name}": w.detach().requires_grad_() for name, w in weights.items()}
        buffers = {name: tensor for name, tensor in state.items() if "." in name}
        with substituted(self, leaves | buffers):
            loss = self.objective(self.network, *batch)
            gradients = torch.autograd.grad(loss.total, list(leaves.values()), allow_unused=True)
            for name, buffer in buffers.items():
                if (now := self.get_buffer(name)) is not buffer:  # as by `self.n = self.n + 1`
                    buffer.copy_(now.detach())
        return dict(zip(weights, gradients, strict=True)), loss.log

    def _live_gradients(self, weights: State, state: State, *batch: Tensor) -> Gradients:
        own = dict(self.network.named_parameters())
        for name, weight in weights.items():
            own[name].data = weight
        loss = self.objective(self.network, *batch)
        trained = {name: p for name, p in self.network.named_parameters() if p.requires_grad}
        if late := sorted(trained.keys() - weights.keys()):
            raise UserError(f"unfreezes or adds {late[0]} in training, which would not be trained")
        for parameter in own.values():  # only now, as a perturbation may call backward() too
            parameter.grad = None
        # Without a penalty, a plain backward(): reentrant checkpointing allows no other.
        loss.total.backward(inputs=None if self.objective.penalty is None else [*trained.values()])
        for name, weight in weights.items():
            if own[name].data_ptr() != weight.data_ptr():  # as by a max-norm constraint
                weight.copy_(own[name].detach())
        return {name: own[name].grad for name in weights}, loss.log

    def update(
        self, state: State, images: Tensor, labels: Tensor, draws: Tensor, rates: Tensor
    ) -> Tensor:
        """Average, decay, differentiate, move. Gives `TRAINING_COLUMNS`, NaN where unused."""
        weights, average, mean, square = (state[name] for name in VECTORS)
        step_size, muon_step_size, shrinkage, pull = rates
        average.lerp_(weights, pull)
        decayed = weights - shrinkage * state["kernels"] * weights
        named = self.layout.unpack(decayed)
        images = (images if self.layout.channels_last else images.contiguous()).to(weights.dtype)
        differentiate = self._live_gradients if self.live else self._pure_gradients
        with self.objective.kernels(images.device):
            gradients, log = differentiate(named, state, images, labels, draws.to(weights.dtype))
        gradient = self.layout.join(
            torch.zeros_like(named[name]) if g is None else g for name, g in gradients.items()
        )
        # As in torch.optim, a weight that the loss did not reach neither decays nor moves.
        idle = [name for name, g in gradients.items() if g is None]
        parts = [self.layout.split(vector) for vector in (weights, mean, square) if idle]
        kept = [(part[name], part[name].clone()) for part in parts for name in idle]
        mean.lerp_(gradient, 1 - ADAM_BETAS[0])
        square.lerp_(gradient * gradient, 1 - ADAM_BETAS[1])
        move = step_size * mean / (square.sqrt() + ADAM_EPSILON)
        if self.muon_dtype:
            momenta = self.layout.convolutions(gradient.lerp(mean, ADAM_BETAS[0]))  # Nesterov's
            directions = muon_directions(momenta, self.muon_dtype)
            moves = {name: muon_step_size * d.flatten() for name, d in directions.items()}
            move = self.layout.join((self.layout.split(move) | moves).values())
        weights.copy_(decayed - move)
        for part, before in kept:
            part.copy_(before)
        unused = torch.full_like(log["loss"], math.nan)
        return torch.stack([log.get(name, unused) for name in TRAINING_COLUMNS])

    def step(self, state: State, images: Tensor, labels: Tensor, feed: Feed) -> Tensor:
        """Update on the planned batch. `images` and `labels` are the whole training set."""
        return self.update(state, *take_batch(images, labels, feed.plan), feed.draws, feed.rates)
