"""Convolutions and products of matrices, whose second derivatives are more of the same.

Stock double backward takes a far slower route. Only the operands are rounded to `dtype`: results
return to the input's precision before anything is added to them, or the penalty's small gradient
would vanish beside the cross-entropy's.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from wdro_bench.fast.convolution import Convolution


class Dense(NamedTuple):
    """The three passes of a linear layer, on rows."""

    dtype: torch.dtype

    def operand(self, x: Tensor) -> Tensor:
        return x.detach().to(self.dtype)

    def output(self, x: Tensor, weight: Tensor) -> Tensor:
        return x @ weight.T

    def input_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return gradient @ weight

    def weight_gradient(self, gradient: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        return gradient.T @ x


Kernels = Convolution | Dense


def refuse_higher_derivatives(asked: bool = False) -> None:
    """In a `backward` that has none. `once_differentiable` can let them count as zero."""
    if asked or torch.is_grad_enabled():
        raise RuntimeError(
            "the fast layers cannot differentiate a weight's gradient, or take a third "
            "derivative. Use engine=reference, or leave out use_fast_layers"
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
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_higher_derivatives()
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
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        refuse_higher_derivatives()
        kernels, _, weight, precision = ctx.saved
        cotangent, to_weight = kernels.operand(cotangent), None
        if ctx.needs_input_grad[1]:
            to_weight = kernels.weight_gradient(*ctx.saved_tensors, cotangent, weight).to(precision)
        return kernels.output(cotangent, weight).to(precision), to_weight, None, None


def apply_layer(x: Tensor, weight: Tensor, kernels: Kernels) -> Tensor:
    """For a weight that does not depend on the network's input."""
    saved = Operands(kernels, kernels.operand(x), kernels.operand(weight), x.dtype)
    output = kernels.output(saved.x, saved.weight).to(x.dtype)
    path = WeightPath.apply(weight, saved, output.shape)
    # In a list, so that autograd takes it for a new tensor and not for a view of an input.
    return InputPath.apply(x, weight, path, [output], saved)


class Product(Function):
    """Of two batches of matrices that both depend on the input, as in attention."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtype = dtype
        ctx.save_for_backward(a, b)
        return (a.to(dtype) @ b.to(dtype)).to(a.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), dtype = ctx.saved_tensors, ctx.dtype
        return Product.apply(gradient, b.mT, dtype), Product.apply(a.mT, gradient, dtype), None
