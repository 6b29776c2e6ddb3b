"""Training-mode batch norm and leaky ReLU as one function with a closed-form second derivative.

Per channel, with r = 1/√(var + ε), x̂ = (x − mean)·r, scale s, the activation's slope m and ⟨·⟩
the mean over positions, let P(a) = a − ⟨a⟩ − x̂⟨a·x̂⟩. An output gradient g, with u = m·g, gives
the input gradient s·r·P(u). That gradient's cotangent v, with k = ⟨v·P(u)⟩, gives

    to g: m·s·r·P(v)     to s: N·r·k     to x: −s·r²·(k·x̂ + ⟨u·x̂⟩·P(v) + ⟨v·x̂⟩·P(u))

PyTorch's batch-norm backward kernel computes s·r·P(a), Σ a·x̂ and Σ a, so it does most of this.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import Function
from torch.overrides import wrap_torch_function

from wdro_bench.fast.bilinear import refuse_higher_derivatives

aten = torch.ops.aten


def channelwise(values: Tensor) -> Tensor:
    return values[:, None, None]


def _project(
    a: Tensor, x: Tensor, scale: Tensor, mean: Tensor, r: Tensor, full: bool = True
) -> Any:
    """s·r·P(a) if `full`, Σ a·x̂ and Σ a."""
    a = a.contiguous(memory_format=torch.channels_last)
    wanted = [full, True, True]
    return aten.native_batch_norm_backward(a, x, scale, None, None, mean, r, True, 0.0, wanted)


def _gate(g: Tensor, y: Tensor | None, slope: float) -> Tensor:
    """m·g, from the activation's output y."""
    return g if y is None else aten.leaky_relu_backward(g, y, slope, True)


class NormActivation(Function):
    """Gives the activation, and the batch's mean and r."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, eps: float, slope: float
    ) -> tuple[Tensor, ...]:
        y, mean, r = torch.native_batch_norm(x, scale, shift, None, None, True, 0.0, eps)
        ctx.slope = slope
        # A slope of 1 is batch norm alone, whose output the caller may change in place.
        ctx.save_for_backward(x, scale, None if slope == 1 else F.leaky_relu_(y, slope), mean, r)
        ctx.mark_non_differentiable(mean, r)
        return y, mean, r

    @staticmethod
    def backward(ctx: Any, g: Tensor, *unused: Tensor) -> tuple[Tensor | None, ...]:
        x, scale, y, mean, r = ctx.saved_tensors
        y = None if y is None else y.detach()
        return *NormGradient.apply(g, x, scale, y, mean, r, ctx.slope), None, None


class NormGradient(Function):
    """The gradients to x, scale and shift. Only the first can be differentiated again."""

    @staticmethod
    def forward(
        ctx: Any,
        g: Tensor,
        x: Tensor,
        scale: Tensor,
        y: Tensor | None,
        mean: Tensor,
        r: Tensor,
        slope: float,
    ) -> tuple[Tensor, ...]:
        u = _gate(g, y, slope)
        projected, u_x, u_sum = _project(u, x, scale, mean, r)
        ctx.slope = slope
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, scale, y, mean, r, u, projected, u_x, u_sum)
        return projected, u_x, u_sum

    @staticmethod
    def backward(ctx: Any, v: Tensor, *of_weights: Tensor | None) -> tuple[Tensor | None, ...]:
        refuse_higher_derivatives(any(cotangent is not None for cotangent in of_weights))
        x, scale, y, mean, r, u, projected_u, u_x, u_sum = ctx.saved_tensors
        count = x.numel() // len(mean)
        projected_v, v_x, v_sum = _project(v, x, scale, mean, r)
        v_u = _project(v, u, scale, torch.zeros_like(mean), torch.ones_like(r), full=False)[1]
        k = (v_u - (v_sum * u_sum + v_x * u_x) / count) / count
        to_x = (x - channelwise(mean)).mul_(channelwise(-scale * r**3 * k))
        to_x.addcmul_(projected_v, channelwise(-r * u_x / count))
        to_x.addcmul_(projected_u, channelwise(-r * v_x / count))
        to_g = _gate(projected_v, y, ctx.slope)
        return to_g, to_x, count * r * k, None, None, None, None


@wrap_torch_function(lambda x, *_: (x,))
def norm_and_activate(x: Tensor, layer: Any) -> Tensor:
    """`NormAct` as one call, for the fast layers to replace."""
    y = torch.nn.BatchNorm2d.forward(layer, x)
    return y if layer.slope == 1 else F.leaky_relu_(y, layer.slope)


def normalise(
    x: Tensor,
    running: tuple[Tensor | None, Tensor | None],
    scale: Tensor | None,
    shift: Tensor | None,
    momentum: Tensor | float,
    eps: float,
    slope: float = 1,
) -> Tensor:
    """Training-mode batch norm, which updates any `running` mean and variance."""
    planes = x if x.dim() == 4 else x.reshape(*x.shape[:2], -1, 1)
    planes = planes.contiguous(memory_format=torch.channels_last)
    scale = x.new_ones(x.shape[1]) if scale is None else scale
    shift = x.new_zeros(x.shape[1]) if shift is None else shift
    y, mean, r = NormActivation.apply(planes, scale, shift, eps, slope)
    count, (running_mean, running_variance) = x.numel() // len(mean), running
    if running_mean is not None and running_variance is not None:
        running_mean.lerp_(mean, momentum)
        running_variance.lerp_((r**-2 - eps) * (count / (count - 1)), momentum)
    return y if x.dim() == 4 else y.reshape(x.shape)
