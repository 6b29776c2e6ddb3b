"""The three passes of a convolution, as the calls that each device's library does fastest."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

WIDE = 256


class Convolution(NamedTuple):
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    dtype: torch.dtype
    tuned_for: str
    """The kind of device, `cpu` or `cuda`, whose libraries the calls are to suit."""

    def operand(self, x: Tensor) -> Tensor:
        return x.detach().to(self.dtype).contiguous(memory_format=torch.channels_last)

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(x, weight, None, self.stride, self.padding, self.dilation, self.groups)

    def input_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return self._backward(gradient, x, weight, [True, False, False])[0]

    def weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        onednn = self.tuned_for == "cpu"
        if onednn and self.groups == len(weight) == x.shape[1] > 1 and weight.shape[-1] > 3:
            return self._depthwise_weight_gradient(gradient, x, weight)
        plain = (self.dtype, self.groups, self.dilation) == (torch.bfloat16, 1, (1, 1))
        if onednn and plain and len(weight) >= max(WIDE, gradient.numel() / len(weight) / 2):
            return self._unfolded_weight_gradient(gradient, x, weight)
        if onednn and weight.shape[2:] == (1, 1) and max(self.stride) > 1:
            # oneDNN's AVX2 kernel for a strided 1×1 overruns its buffer under 8 input channels.
            (down, across), (rows, columns) = self.stride, self.padding
            padded = F.pad(x, (columns, columns, rows, rows)) if rows or columns else x
            unstrided = self._replace(stride=(1, 1), padding=(0, 0))
            return unstrided.weight_gradient(
                gradient, self.operand(padded[..., ::down, ::across]), weight
            )
        if onednn and self.dtype == torch.bfloat16 and min(*self.stride, weight.shape[-1]) > 1:
            # oneDNN's bfloat16 kernel for this case is no faster, and its threads spin on each
            # other twice an image: fifty times slower when another program wants a core.
            gradient, x, weight = gradient.float(), x.float(), weight.float()
        return self._backward(gradient, x, weight, [False, True, False])[1]

    def _depthwise_weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """Each plane convolved with its gradient. oneDNN has no fast kernel above 3×3."""
        planes = self.operand(x.reshape(1, -1, *x.shape[2:]))
        kernels = gradient.reshape(-1, 1, *gradient.shape[2:])
        each = F.conv2d(
            planes, kernels, None, self.dilation, self.padding, self.stride, len(kernels)
        )
        height, width = weight.shape[2:]
        return each[0, :, :height, :width].reshape(len(x), *weight.shape).sum(0)

    def _unfolded_weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """One product of matrices, which beats oneDNN where there are more outputs than places."""
        (rows, columns), (outputs, inputs, height, width) = self.padding, weight.shape
        windows = F.pad(x, (columns, columns, rows, rows))
        windows = windows.unfold(2, height, self.stride[0]).unfold(3, width, self.stride[1])
        patches = windows.permute(0, 2, 3, 4, 5, 1).reshape(-1, height * width * inputs)
        product = gradient.permute(0, 2, 3, 1).reshape(-1, outputs).T @ patches
        return product.view(outputs, height, width, inputs).permute(0, 3, 1, 2)

    def _backward(self, gradient: Tensor, x: Tensor, weight: Tensor, wanted: list[bool]) -> Any:
        shape = self.stride, self.padding, self.dilation, False, (0, 0), self.groups
        return torch.ops.aten.convolution_backward(gradient, x, weight, None, *shape, wanted)
