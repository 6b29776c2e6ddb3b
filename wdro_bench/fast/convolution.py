"""A convolution whose second derivative is made of ordinary convolutions.

Stock double backward takes a far slower route. Only the operands are rounded to `dtype`: results
return to the input's precision before anything is added to them, or the penalty's small gradient
would vanish beside the cross-entropy's.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import once_differentiable


class Kernels(NamedTuple):
    """The three passes of one convolution, on operands."""

    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dtype: torch.dtype
    tuned_for: str
    """The kind of device, `cpu` or `cuda`, whose libraries the calls are to suit."""

    def operand(self, x: Tensor) -> Tensor:
        return x.detach().to(self.dtype).contiguous(memory_format=torch.channels_last)

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.conv2d(x, weight, None, self.stride, self.padding)

    def input_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return self._backward(gradient, x, weight, [True, False, False])[0]

    def weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        onednn = self.tuned_for == "cpu"
        if onednn and weight.shape[2:] == (1, 1) and max(self.stride) > 1:
            # oneDNN's AVX2 kernel for a strided 1×1 overruns its buffer under 8 input channels.
            (down, across), (rows, columns) = self.stride, self.padding
            padded = F.pad(x, (columns, columns, rows, rows)) if rows or columns else x
            plain = self._replace(stride=(1, 1), padding=(0, 0))
            return plain.weight_gradient(
                gradient, self.operand(padded[..., ::down, ::across]), weight
            )
        if onednn and self.dtype == torch.bfloat16 and min(*self.stride, weight.shape[-1]) > 1:
            # oneDNN's bfloat16 kernel for this case is no faster, and its threads spin on each
            # other twice an image: fifty times slower when another program wants a core.
            gradient, x, weight = gradient.float(), x.float(), weight.float()
        return self._backward(gradient, x, weight, [False, True, False])[1]

    def _backward(self, gradient: Tensor, x: Tensor, weight: Tensor, wanted: list[bool]) -> Any:
        return torch.ops.aten.convolution_backward(
            gradient, x, weight, None, self.stride, self.padding, (1, 1), False, (0, 0), 1, wanted
        )


class Operands(NamedTuple):
    """One call's rounded input and weight, which all its derivatives share."""

    kernels: Kernels
    x: Tensor
    weight: Tensor
    precision: torch.dtype


class WeightPath(Function):
    """Carries the weight gradient in a node of its own.

    Autograd then skips it in a pass that wants only the input's gradient, which it cannot do for
    one output of a Python function. The output is a placeholder that takes no memory.
    """

    @staticmethod
    def forward(ctx: Any, weight: Tensor, saved: Operands, shape: torch.Size) -> Tensor:
        ctx.saved = saved
        return saved.x.new_zeros(()).expand(shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kernels, x, weight, precision = ctx.saved
        return kernels.weight_gradient(gradient, x, weight).to(precision), None, None


class InputPath(Function):
    """Joins the finished output to the graph."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, path: Tensor, output: list[Tensor], saved: Operands
    ) -> Tensor:
        ctx.saved = saved
        ctx.save_for_backward(weight)
        return output.pop()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rounded, to_input = ctx.saved.kernels.operand(gradient), None
        if ctx.needs_input_grad[0]:
            to_input = InputGradient.apply(gradient, *ctx.saved_tensors, [rounded], ctx.saved)
        return to_input, None, rounded, None, None


class InputGradient(Function):
    """The input gradient, which is linear in the output gradient and in the weight."""

    @staticmethod
    def forward(
        ctx: Any, gradient: Tensor, weight: Tensor, rounded: list[Tensor], saved: Operands
    ) -> Tensor:
        ctx.saved = saved
        ctx.save_for_backward(*rounded)
        return saved.kernels.input_gradient(rounded[0], saved.x, saved.weight).to(saved.precision)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        kernels, _, weight, precision = ctx.saved
        cotangent, to_weight = kernels.operand(cotangent), None
        if ctx.needs_input_grad[1]:
            to_weight = kernels.weight_gradient(*ctx.saved_tensors, cotangent, weight).to(precision)
        return kernels.output(cotangent, weight).to(precision), to_weight, None, None


def convolve(x: Tensor, weight: Tensor, kernels: Kernels) -> Tensor:
    saved = Operands(kernels, kernels.operand(x), kernels.operand(weight), x.dtype)
    output = kernels.output(saved.x, saved.weight).to(x.dtype)
    path = WeightPath.apply(weight, saved, output.shape)
    # In a list, so that autograd takes it for a new tensor and not for a view of an input.
    return InputPath.apply(x, weight, path, [output], saved)
