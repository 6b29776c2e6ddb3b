"""The networks, and the layers that let a network of your own use the fast engine."""

from wdro_bench.fast.layers import Conv, NormAct, use_fast_layers
from wdro_bench.models.wide_resnet import WideResNet

__all__ = ["Conv", "NormAct", "WideResNet", "use_fast_layers"]
