"""The network that a config names, at its initial weights and ready to train."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wdro_bench.config.schema import BuiltInModel
from wdro_bench.config.targets import Target, built_in_target, resolve
from wdro_bench.errors import UserError
from wdro_bench.seeds import seeded, stream

_reuses_parts: dict[tuple[object, str], bool] = {}


def build_model(
    spec: BuiltInModel | Target, classes: int, image_shape: Sequence[int], seed: int
) -> nn.Module:
    """Drawn on the CPU, so that a seed gives the same weights on every device."""
    with seeded(seed, "weights"):
        if isinstance(spec, Target):
            return _own_model(spec, classes, image_shape)
        target = built_in_target("model", spec.architecture, dict(spec))
        return _call(target, classes, image_shape, image_size=list(image_shape[:2]))


def _call(target: Target, classes: int, image_shape: Sequence[int], **more: Any) -> nn.Module:
    model = target.build(classes=classes, num_classes=classes, channels=image_shape[-1], **more)
    if not isinstance(model, nn.Module):
        raise UserError(f"model._target_ {target.name} must give a torch.nn.Module")
    return model


def fixed_images(image_shape: Sequence[int], count: int = 2) -> Tensor:
    """Inputs that are the same on every machine, for trying a network without its data."""
    height, width, channels = image_shape
    values = stream(0, "fixed images").uniform(-1, 1, (count, channels, height, width))
    return torch.from_numpy(values).float()


def _own_model(spec: Target, classes: int, image_shape: Sequence[int]) -> nn.Module:
    model = _call(spec, classes, image_shape)
    if (key := (resolve(spec.target), repr(spec))) not in _reuses_parts:
        with seeded(0, "again"):
            again = _call(spec, classes, image_shape)
        _reuses_parts[key] = not {*model.parameters()}.isdisjoint(again.parameters())
    if _reuses_parts[key]:  # such as a backbone in a global variable, which no run may change
        model = copy.deepcopy(model)
    # Parts that the constructor put in evaluation mode stay there. A whole model in that mode is
    # just how some libraries hand one over.
    held = [part for part in model.modules() if model.training and not part.training]
    model.train()
    for part in held:
        part.training = False
    if not isinstance(model, torch.jit.ScriptModule):  # which takes no hooks
        model.register_forward_hook(_logits)
    for layer in model.modules():
        if isinstance(layer, nn.RNNBase):
            _without_cudnn(layer)
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        with torch.no_grad():
            model(fixed_images(image_shape))
    return model


def _without_cudnn(layer: nn.Module) -> None:
    """Its recurrent layers have no second derivative, and no first one in evaluation mode."""
    before = torch.backends.cudnn.enabled
    layer.register_forward_pre_hook(lambda *_: setattr(torch.backends.cudnn, "enabled", False))
    layer.register_forward_hook(
        lambda *_: setattr(torch.backends.cudnn, "enabled", before), always_call=True
    )


def _logits(model: nn.Module, inputs: object, output: Any) -> Any:
    """An output's `logits`, or the first of several."""
    if isinstance(output, Mapping):
        return output.get("logits", output)
    return getattr(output, "logits", output[0] if isinstance(output, tuple | list) else output)
