"""The fast forms of PyTorch's layers, with the arguments of the functions that they replace.

Each gives None for a case that it leaves to PyTorch.
"""

import math
import types
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from wdro_bench.fast.bilinear import Dense, Product, apply_layer
from wdro_bench.fast.convolution import Convolution
from wdro_bench.fast.normalisation import channelwise, normalise

LARGEST_HEAD = 2**18
"""A layer on plain vectors with fewer weights, such as a classifier, is not worth rounding."""
WIDE = 64
"""From these input channels on, a CPU does a 1×1 convolution faster as a product of matrices."""
SHORT = 256
"""Up to these tokens, a CPU does attention faster unfused."""

# The same code without its first line, which would hand the whole call to us again.
_attention_in_parts = types.FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


def _pair(value: Any) -> tuple[int, ...]:
    return (value,) * 2 if isinstance(value, int) else tuple(value) * (2 // len(value))


def _dense(x: Tensor, weight: Tensor, dtype: torch.dtype) -> Tensor:
    rows = apply_layer(x.reshape(-1, x.shape[-1]), weight, Dense(dtype))
    return rows.view(*x.shape[:-1], len(weight))


@dataclass(frozen=True)
class Layers:
    """For one call of a model."""

    dtype: torch.dtype | None
    """Of the operands. None rounds nothing."""
    tuned_for: str | None
    inputs: frozenset[Any]
    """The autograd nodes of the model's inputs. Without any, no second derivative will be taken."""
    replacing: AbstractContextManager[Any]
    """A context in which calls are replaced again."""

    def _operands(self, x: Tensor) -> torch.dtype:
        return self.dtype if self.dtype and x.dtype == torch.float32 else x.dtype

    def _are_weights(self, *tensors: Tensor | None) -> bool:
        """False for one that is computed from the input, as in a dynamic convolution."""
        waiting: list[Any] = [t.grad_fn for t in tensors if t is not None] if self.inputs else []
        seen: set[Any] = {None}
        while waiting:
            if (node := waiting.pop()) not in seen:
                seen.add(node)
                waiting += [earlier for earlier, _ in node.next_functions]
        return self.inputs.isdisjoint(seen)

    def conv2d(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        stride, axes = _pair(stride), zip(_pair(dilation), weight.shape[2:], strict=False)
        dilation = tuple(d if k > 1 else 1 for d, k in axes)  # an idle one can crash oneDNN
        padding = 0 if padding == "valid" else padding
        if isinstance(padding, str):
            spans = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:], strict=True)]
            if padding != "same" or any(span % 2 for span in spans) or max(stride) > 1:
                return None
            padding = [span // 2 for span in spans]
        if input.dim() != 4 or input.dtype != weight.dtype or not self._are_weights(weight):
            return None
        dtype, tuned_for = self._operands(input), self.tuned_for or input.device.type
        pointwise = (weight.shape[2:], stride, _pair(padding), groups) == (
            (1, 1),
            (1, 1),
            (0, 0),
            1,
        )
        if tuned_for == "cpu" and pointwise and weight.shape[1] >= WIDE and dtype != input.dtype:
            y = _dense(input.permute(0, 2, 3, 1), weight.flatten(1), dtype).permute(0, 3, 1, 2)
        else:
            if tuned_for == "cpu" and weight.shape[1] == 1 < groups:
                dtype = input.dtype  # oneDNN's depthwise bfloat16 is no faster, or far slower
            if tuned_for == "cpu" and stride[0] != stride[1]:
                dtype = input.dtype  # where its bfloat16 leaves parts of a gradient unwritten
            shape = stride, _pair(padding), dilation, groups
            y = apply_layer(input, weight, Convolution(*shape, dtype, tuned_for))
        return y if bias is None else y + channelwise(bias)

    def linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
        dtype, head = self._operands(input), input.dim() <= 2 and weight.numel() < LARGEST_HEAD
        if dtype == input.dtype or head or weight.dim() != 2 or not self._are_weights(weight):
            return None  # without rounding, PyTorch's own derivatives are these
        y = _dense(input, weight, dtype)
        return y if bias is None else y + bias

    def batch_norm(
        self,
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float | Tensor = 0.1,
        eps: float = 1e-5,
        slope: float = 1,
    ) -> Tensor | None:
        if not training or input.numel() == input.shape[1] or not self._are_weights(weight, bias):
            return None
        return normalise(input, (running_mean, running_var), weight, bias, momentum, eps, slope)

    def norm_and_activate(self, x: Tensor, layer: Any) -> Tensor | None:
        state = layer.running_mean, layer.running_var, layer.weight, layer.bias
        return self.batch_norm(x, *state, layer.training, layer.rate, layer.eps, layer.slope)

    def scaled_dot_product_attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0,
        is_causal: bool = False,
        **options: Any,
    ) -> Tensor | None:
        dtype, operands = self._operands(query), (query, key, value)
        masked = attn_mask is not None or is_causal
        short = (self.tuned_for or query.device.type) == "cpu" and key.shape[-2] <= SHORT
        if not self.inputs and (masked or not short):  # the fused kernels will do
            if attn_mask is not None and attn_mask.is_floating_point():
                attn_mask = attn_mask.to(dtype)
            query, key, value = (x.to(dtype) for x in operands)
            fused = F.scaled_dot_product_attention(
                query, key, value, attn_mask, dropout_p, is_causal, **options
            )
            return fused.to(operands[0].dtype)
        if masked or not query.shape[:-2] == key.shape[:-2] == value.shape[:-2]:
            with sdpa_kernel(SDPBackend.MATH):
                return F.scaled_dot_product_attention(
                    *operands, attn_mask, dropout_p, is_causal, **options
                )
        scale = options.get("scale")
        scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
        weights = (Product.apply(query, key.mT, dtype) * scale).softmax(-1)
        return Product.apply(F.dropout(weights, dropout_p), value, dtype)

    def multi_head_attention_forward(self, *arguments: Any, **options: Any) -> Any:
        with self.replacing:
            return _attention_in_parts(*arguments, **options)

    def dropout(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> Tensor | None:
        """The mask that PyTorch draws in its usual layout, whichever we or the compiler choose."""
        if not (training and p):
            return None
        mask = F.dropout(input.new_ones(input.shape), p)
        return input.mul_(mask) if inplace else input * mask
