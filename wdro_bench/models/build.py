"""The network that a config names, at its initial weights."""

import torch
from torch import nn

from wdro_bench.config.schema import BuiltInModel
from wdro_bench.config.targets import Target
from wdro_bench.errors import UserError
from wdro_bench.models.resnet import small_resnet
from wdro_bench.models.wide_resnet import WideResNet
from wdro_bench.seeds import stream


def build_model(spec: BuiltInModel | Target, classes: int, channels: int, seed: int) -> nn.Module:
    """Drawn on the CPU, so that a seed gives the same weights on every device."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(seed, "weights").integers(2**63)))
        if isinstance(spec, Target):
            model = spec.build(classes=classes, num_classes=classes, channels=channels)
            if not isinstance(model, nn.Module):
                raise UserError(f"model._target_ {spec.target} must give a torch.nn.Module")
            return model
        if spec.depth and spec.width:
            widths = [16 * spec.width << stage for stage in range(3)]
            return WideResNet(classes, channels, spec.depth, widths)
        return small_resnet(spec.architecture, classes, channels)
