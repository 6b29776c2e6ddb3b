"""The layers that both engines share. They are stock PyTorch until `use_fast_layers`."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wdro_bench.fast.convolution import Kernels, convolve
from wdro_bench.fast.normalisation import NormActivation


class Conv(nn.Conv2d):
    """A convolution without bias, which the batch norm after it would cancel."""

    operand_dtype: torch.dtype | None = None
    tuned_for: str | None = None

    def __init__(
        self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0
    ) -> None:
        super().__init__(inputs, outputs, size, stride, padding, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        extras = self.bias is None, self.groups, self.dilation, self.padding_mode
        plain = extras == (True, 1, (1, 1), "zeros")
        if not (self.operand_dtype and plain) or isinstance(self.padding, str):
            return super().forward(x)
        # Also in evaluation mode, where a layer may still be trained, but without rounding.
        dtype = self.operand_dtype if self.training else x.dtype
        kernels = Kernels(self.stride, self.padding, dtype, self.tuned_for or x.device.type)
        return convolve(x, self.weight, kernels)


class NormAct(nn.BatchNorm2d):
    """Batch norm, then leaky ReLU."""

    fast = False
    not_in_graph = ("momentum",)
    rate: Tensor
    """The momentum as a tensor, so that one compiled step serves every value of it."""

    def __init__(self, channels: int, slope: float = 0.1, eps: float = 1e-3) -> None:
        super().__init__(channels, eps)
        self.slope = slope
        self.num_batches_tracked = None
        self.rate = nn.Buffer(torch.tensor(self.momentum), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.fast):
            y = super().forward(x)
            return y if self.slope == 1 else F.leaky_relu_(y, self.slope)
        assert self.running_mean is not None and self.running_var is not None
        x = x.contiguous(memory_format=torch.channels_last)
        y, mean, r = NormActivation.apply(x, self.weight, self.bias, self.eps, self.slope)
        count = x.numel() // len(mean)
        self.running_mean.lerp_(mean, self.rate)
        self.running_var.lerp_((r**-2 - self.eps) * (count / (count - 1)), self.rate)
        return y


def set_norm_decay(model: nn.Module, decay: float) -> None:
    """Make every batch norm keep this share of its running statistics at each step."""
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.momentum = 1 - decay
        if isinstance(layer, NormAct):
            layer.rate.fill_(1 - decay)


def has_fast_layers(model: nn.Module) -> bool:
    """Whether all the model's convolutions and batch norms are `Conv` and `NormAct`."""
    stock = (nn.modules.conv._ConvNd, nn.modules.batchnorm._BatchNorm)
    layers = [layer for layer in model.modules() if isinstance(layer, stock)]
    return bool(layers) and all(isinstance(layer, Conv | NormAct) for layer in layers)


def use_fast_layers(
    model: nn.Module, operand_dtype: torch.dtype = torch.float32, tuned_for: str | None = None
) -> None:
    """Train through the fast derivatives, with convolution operands rounded to this type.

    `tuned_for` is a kind of device, by default the one that the input is on.
    """
    for layer in model.modules():
        if isinstance(layer, Conv):
            layer.operand_dtype, layer.tuned_for = operand_dtype, tuned_for
        elif isinstance(layer, NormAct):
            layer.fast = True
