"""The networks, and their layers."""

from wdro_bench.fast import use_fast_layers
from wdro_bench.models.layers import Conv, NormAct
from wdro_bench.models.wide_resnet import WideResNet

__all__ = ["Conv", "NormAct", "WideResNet", "use_fast_layers"]
