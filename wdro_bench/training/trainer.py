"""A run's network and optimiser, advanced one step at a time."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from wdro_bench.config.schema import RunConfig
from wdro_bench.data import Dataset
from wdro_bench.errors import RunError
from wdro_bench.models.build import build_model
from wdro_bench.models.layers import set_norm_decay, use_fast_layers
from wdro_bench.models.wrappers import as_tested
from wdro_bench.objective.build import build_objective
from wdro_bench.records import TRAINING_COLUMNS, Execution
from wdro_bench.seeds import stream
from wdro_bench.training.compiler import compiled_step
from wdro_bench.training.cuda_graph import graphed_step
from wdro_bench.training.engine import settle
from wdro_bench.training.feeder import Feeder
from wdro_bench.training.hardware import full_float32, prepare_process
from wdro_bench.training.step import VECTORS, Learner, StepFunction

OPERAND_TYPES = {"bf16": torch.bfloat16, "fp32": torch.float32}


class Trainer:
    """On CUDA, make and use a trainer under a stream of its own."""

    def __init__(
        self,
        config: RunConfig,
        data: Dataset,
        device: torch.device,
        earlier: Execution | None = None,
    ) -> None:
        prepare_process(config, device)
        self.config, self.device, self.steps_done = config, device, 0
        classes, image_shape = data.record.classes, data.train_images.shape[1:]
        network = build_model(config.model, classes, image_shape[2], config.seed)
        set_norm_decay(network, config.decay("norm_decay"))
        self.execution = settle(config, device, network, image_shape[0] * image_shape[1], earlier)
        torch.set_num_threads(self.execution.threads)
        dtype = OPERAND_TYPES[self.execution.precision]
        if fast := self.execution.engine == "fast":
            use_fast_layers(network, dtype)
        objective = build_objective(config.method, classes)
        muon_dtype = dtype if config.optimiser == "muon" else None
        self.learner = Learner(network, objective, fast, muon_dtype).to(device)
        self.state = self.learner.initial_state()
        # The whole set, whatever the subset, so that every training size shares one graph.
        self.images = torch.from_numpy(data.train_images).to(device)
        self.labels = torch.from_numpy(data.train_labels).to(device)
        subset, _ = config.split(data)
        self.feeder = Feeder(config, subset, image_shape, objective.perturbation, device)
        self._step: StepFunction = self.learner.step
        self._unread: list[Tensor] = []

    @full_float32()
    def accelerate(self, say: Callable[[str], None]) -> None:
        """Compile and capture the step, where the run's settings call for it."""
        example = self.state, self.images, self.labels, self.feeder[self.steps_done]
        if self.execution.compiled:
            try:
                self._step = compiled_step(
                    self.learner, *example, shared=not self.config.has_own_code
                )
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # no compiler, no Python headers, no Triton, …
                cause = str(error).strip().partition("\n")[0]
                say(f"Training without compilation, which failed: {cause}")
                self.execution = self.execution.model_copy(update={"compiled": False})
        if self.device.type == "cuda" and self.config.uses_graph(self.execution.engine):
            self._step = graphed_step(self._step, *example)

    @full_float32()
    def step(self) -> None:
        """Queue one step. On CUDA this does not wait for the device."""
        if self.config.has_own_code:
            # Dropout and the like then follow (seed, step) too.
            seed = stream(self.config.seed, "torch", self.steps_done).integers(2**63)
            torch.manual_seed(int(seed))
        feed = self.feeder[self.steps_done]
        self._unread.append(self._step(self.state, self.images, self.labels, feed))
        self.steps_done += 1

    def read_log(self) -> list[list[float]]:
        """`TRAINING_COLUMNS` for each step since the last call. Waits for the device."""
        if not self._unread:
            return []
        log, self._unread = torch.stack(self._unread).cpu(), []
        terms = ["loss", "penalty"] if self.config.method.penalty else ["loss"]
        broken = ~log[:, [TRAINING_COLUMNS.index(term) for term in terms]].isfinite().all(1)
        if broken.any():
            step = self.steps_done - len(log) + int(broken.nonzero()[0]) + 1
            own = " Look for a root or a division at zero in your code." * self.config.has_own_code
            raise RunError(
                f"the loss is not finite at step {step}. Try a lower lr or penalty.{own}"
            )
        return log.tolist()

    def evaluated_model(self) -> nn.Module:
        """A copy of the network with the averaged weights and the live running statistics."""
        model = copy.deepcopy(self.learner.network)
        average = self.learner.layout.unpack(self.state["average"])
        model.load_state_dict(average | self._buffers("network."), strict=False)
        return as_tested(model, self.config.method)

    def _buffers(self, prefix: str) -> dict[str, Tensor]:
        named = self.state.items()
        return {name.removeprefix(prefix): t for name, t in named if name.startswith(prefix)}

    def state_dict(self) -> dict[str, Any]:
        """Plain CPU tensors by name, the same whatever the engine or device."""
        layout = self.learner.layout
        groups = {name: layout.unpack(self.state[name].cpu()) for name in VECTORS}
        groups |= {"buffers": self._buffers("network."), "objective": self._buffers("objective.")}
        if not all(self.state[name].isfinite().all() for name in VECTORS):
            raise RunError(f"the weights are not finite at step {self.steps_done}. Try a lower lr.")
        return {"step": self.steps_done, "channels": self.images.shape[3]} | {
            group: {
                name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for name, tensor in tensors.items()
            }
            for group, tensors in groups.items()
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        self.steps_done = saved["step"]
        for name in VECTORS:
            self.state[name].copy_(self.learner.layout.pack(saved[name]))
        for group, prefix in (("buffers", "network."), ("objective", "objective.")):
            for name, tensor in self._buffers(prefix).items():
                tensor.copy_(saved[group][name])
