"""Prepares the steps' inputs on the host, a block at a time, so the device never waits."""

import math

import numpy as np
import torch
from numpy.typing import NDArray

from wdro_bench.config.registry import built_ins
from wdro_bench.config.schema import RunConfig
from wdro_bench.data.batches import BatchPlan, Indices
from wdro_bench.objective import Perturbation
from wdro_bench.seeds import seeded, stream
from wdro_bench.training.step import Feed, Learner

# A perturbation may draw a number for every input value, so large batches take shorter blocks.
BLOCK_STEPS, BLOCK_VALUES = 64, 2**23


class Feeder:
    def __init__(
        self,
        config: RunConfig,
        subset: Indices,
        image_shape: tuple[int, ...],
        learner: Learner,
        device: torch.device,
    ) -> None:
        height, width, channels = image_shape
        self.config, self.device = config, device
        perturbation, self.optimiser = learner.objective.perturbation, learner.optimiser
        self.perturbation = Perturbation() if perturbation is None else perturbation
        self.schedule = built_ins("schedule")[config.schedule].load()
        self.plan = BatchPlan(
            subset,
            config.seed,
            config.batch_size,
            (height, width),
            flip=config.dataset.flip,
            crop=config.dataset.crop,
        )
        self.shape = (config.batch_size, channels, height, width)
        self.length = min(BLOCK_STEPS, max(1, BLOCK_VALUES // math.prod(self.shape)))
        self._block: tuple[int, Feed] | None = None

    def __getitem__(self, done: int) -> Feed:
        """The feed of the step that follows `done` steps."""
        number, row = divmod(done, self.length)
        if self._block is None or self._block[0] != number:
            self._block = number, self._prepare(number)
        # Copies, because compiled code relies on aligned addresses.
        return Feed(*(tensor[row].clone() for tensor in self._block[1]))

    def _prepare(self, number: int) -> Feed:
        config, first = self.config, number * self.length + 1
        rng = stream(config.seed, "perturbation", number)
        with seeded(config.seed, "draws", number):  # in case `draw` passes over `rng`
            draws = [self.perturbation.draw(rng, self.shape) for _ in range(self.length)]
        schedule = [self._rates(step) for step in range(first, first + self.length)]
        floats = np.array(draws, np.float32), np.array(schedule, np.float32)
        return Feed(self._upload(self.plan.block(number, self.length)), *map(self._upload, floats))

    def _rates(self, step: int) -> list[float]:
        """The optimiser's step size and lr, the kernels' shrinkage and the average's pull."""
        config = self.config
        lr = config.lr * self.schedule((step - 0.5) / config.total_steps)
        shrinkage, pull = lr * config.method.weight_decay, 1 - config.decay("average_decay")
        return [self.optimiser.step_size(lr, step), lr, shrinkage, pull]

    def _upload(self, array: NDArray[np.generic]) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            # From pageable memory the copy would wait for all the steps queued before it.
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor
