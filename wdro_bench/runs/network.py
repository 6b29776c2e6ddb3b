"""A network from what a checkpoint holds of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from wdro_bench import attributes
from wdro_bench.config.schema import RunConfig
from wdro_bench.config.targets import Target
from wdro_bench.errors import ChangedModelError
from wdro_bench.hardware import full_float32
from wdro_bench.models.build import build_model, fixed_images
from wdro_bench.seeds import seeded

Weights = Literal["weights", "average"]


def frozen_weights(module: nn.Module) -> dict[str, Tensor]:
    return {name: p for name, p in module.named_parameters() if not p.requires_grad}


@torch.no_grad()
def load_tensors(module: nn.Module, saved: Mapping[str, Tensor], device: torch.device) -> None:
    """Strictly, and in place. Only a buffer may have appeared or changed shape in training."""
    weights, buffers = dict(module.named_parameters()), dict(module.named_buffers())
    if missing := sorted((weights.keys() | buffers.keys()) - saved.keys()):
        raise _misfit(f"it lacks {missing[0]}")
    parts = dict(module.named_modules())
    for name, tensor in saved.items():
        own, (path, _, key) = (weights.get(name, buffers.get(name))), name.rpartition(".")
        if own is not None and (own.shape, own.dtype) == (tensor.shape, tensor.dtype):
            if not own.equal(tensor := tensor.to(own.device)):  # an expanded one cannot be written
                own.copy_(tensor)
        elif name in weights or path not in parts:
            raise _misfit(f"its {name} has no place of that shape")
        else:
            parts[path]._buffers[key] = tensor.to(device, copy=True)


def _misfit(cause: str) -> ChangedModelError:
    return ChangedModelError(f"the checkpoint does not fit the network as it is built now: {cause}")


def load_network(
    network: nn.Module, saved: Mapping[str, Any], weights: Weights, device: torch.device
) -> None:
    # Format 1 left frozen weights to the constructor.
    frozen = saved["frozen"] if "frozen" in saved else frozen_weights(network)
    if extra := sorted((saved[weights].keys() | frozen) - dict(network.named_parameters()).keys()):
        raise _misfit(f"its {extra[0]} has no place")
    load_tensors(network, saved[weights] | frozen | saved["buffers"], device)
    attributes.restore(network, saved.get("attributes", {}), device)


def rebuilt(
    config: RunConfig,
    classes: int,
    saved: Mapping[str, Any],
    weights: Weights,
    device: torch.device,
) -> nn.Module:
    """Built anew, because a copy would share whatever its closures and hooks refer to."""
    image_shape = *saved.get("image_size", ()), saved["channels"]
    model = config.model
    if not isinstance(model, Target):
        model = model.model_copy(update=model.facts.get("when_loading"))
    network = build_model(model, classes, image_shape, config.seed).to(device)
    load_network(network, saved, weights, device)
    return network


@torch.no_grad()
@full_float32()
def fixed_outputs(network: nn.Module, image_shape: Sequence[int], seed: int = 0) -> Tensor:
    """Logits by which a later rebuild can be told from the network that was tested."""
    device = next(network.parameters()).device
    with seeded(seed, "outputs"):
        network.eval()
        return network(fixed_images(image_shape).to(device)).float().cpu()
