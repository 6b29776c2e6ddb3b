"""The layers of the built-in networks. Like any others, they are stock until `use_fast_layers`."""

import torch
from torch import Tensor, nn

from wdro_bench.config.fields import Activation
from wdro_bench.fast.normalisation import norm_and_activate

SLOPES = {"leaky_relu": 0.1, "relu": 0}
SMOOTH = {"gelu": nn.GELU, "silu": nn.SiLU}


def activation_layer(name: Activation) -> nn.Module:
    if name in SMOOTH:
        return SMOOTH[name]()
    return nn.LeakyReLU(SLOPES[name]) if SLOPES[name] else nn.ReLU()


class Conv(nn.Conv2d):
    """A convolution without bias, which the batch norm after it would cancel."""

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__(inputs, outputs, size, stride, padding, bias=False)


class NormAct(nn.BatchNorm2d):
    """Batch norm, then leaky ReLU, then any `smooth` activation. A slope of 1 is none."""

    not_in_graph = ("momentum",)
    rate: Tensor
    """The momentum as a tensor, so that one compiled step serves every value of it."""

    def __init__(self, channels: int, slope: float = 0.1, eps: float = 1e-3) -> None:
        super().__init__(channels, eps)
        self.slope, self.smooth = slope, nn.Identity()
        self.num_batches_tracked = None
        self.rate = nn.Buffer(torch.tensor(self.momentum), persistent=False)

    @classmethod
    def named(cls, channels: int, activation: Activation, eps: float = 1e-3) -> "NormAct":
        layer = cls(channels, SLOPES.get(activation, 1), eps)
        if activation not in SLOPES:
            layer.smooth = SMOOTH[activation]()
        return layer

    def forward(self, x: Tensor) -> Tensor:
        return self.smooth(norm_and_activate(x, self))


def set_norm_decay(model: nn.Module, decay: float) -> None:
    """Make every batch norm keep this share of its running statistics at each step."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1 - decay
        if isinstance(layer, NormAct):
            layer.rate.fill_(1 - decay)


def is_of_our_layers(model: nn.Module) -> bool:
    """Whether all the model's convolutions and batch norms are `Conv` and `NormAct`."""
    stock = (nn.modules.conv._ConvNd, nn.modules.batchnorm._BatchNorm)
    layers = [layer for layer in model.modules() if isinstance(layer, stock)]
    return bool(layers) and all(isinstance(layer, Conv | NormAct) for layer in layers)
