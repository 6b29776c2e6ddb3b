"""Steers the compiler, whose defaults move several times the memory that a step needs.

The aim is that only the convolutions' operands and the residual stream are ever stored. Batch norm
and its derivatives are recomputed from those, in loops that read memory in order.

What differs between devices follows from `tuned_for`, never from where a tensor is, so that the
graph for a GPU can be traced, compiled and checked on a CPU.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from wdro_bench.fast.normalisation import channelwise

aten = torch.ops.aten
SPLIT = aten.split_with_sizes.default
LARGEST_SUM = 256
Sum = Callable[[Tensor], Tensor]

# High enough that the compiler stores nothing of its own accord. Older releases lack some.
THRESHOLDS = dict.fromkeys(
    [
        "realize_reads_threshold",
        "realize_acc_reads_threshold",
        "realize_opcount_threshold",
        "realize_opusers_threshold",
        "realize_cpu_acc_reads_threshold",
        "realize_cpu_opcount_threshold",
    ],
    200,
)
# Random numbers are those of the uncompiled step, with which it can then be compared.
COMMON = THRESHOLDS | {"fallback_random": True}
OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": COMMON,
    # Most kernels are so small that launching them is their whole cost.
    "cuda": COMMON | {"combo_kernels": True},
}


def _channel_sum(x: Tensor, tuned_for: str) -> Tensor:
    # On a CPU, a direct sum would sweep the whole tensor once per vector of channels.
    return x.sum(3).sum((0, 2)) if tuned_for == "cpu" else x.sum((0, 2, 3))


def _batch_norm(total: Sum, x: Tensor, scale: Tensor, shift: Tensor, *settings: Any) -> Any:
    running_mean, _, training, _, eps = settings
    if running_mean is not None or not training or scale is None or x.dim() != 4:
        return NotImplemented
    count = x.numel() // len(scale)
    # Both moments in one pass. Taking them about a sample keeps their difference accurate.
    pivot = x[0, :, x.shape[2] // 2, x.shape[3] // 2]
    centred = x - channelwise(pivot)
    offset = total(centred) / count
    variance = (total(centred * centred) / count - offset * offset).clamp_min(0)
    mean, r = pivot + offset, (variance + eps).rsqrt()
    return (x - channelwise(mean)) * channelwise(scale * r) + channelwise(shift), mean, r


def _batch_norm_backward(total: Sum, a: Tensor, x: Tensor, scale: Tensor, *settings: Any) -> Any:
    running_mean, _, mean, r, training, *_ = settings
    if running_mean is not None or not training or scale is None or x.dim() != 4:
        return NotImplemented
    count = x.numel() // len(scale)
    centred = x - channelwise(mean)
    a_sum, a_x = total(a), total(a * centred) * r
    projected = a - channelwise(a_sum / count) - centred * channelwise(a_x * r / count)
    return projected * channelwise(scale * r), a_x, a_sum


def _crop(x: Tensor, pads: list[int], value: float = 0) -> Any:
    """Padding's derivative is negative padding, which would compile to slow masked loads."""
    if max(pads) > 0:
        return NotImplemented
    for axis, (before, after) in enumerate(zip(pads[::2], pads[1::2], strict=True), start=1):
        x = x.narrow(-axis, -before, x.shape[-axis] + before + after)
    return x.clone()


def decompositions(tuned_for: str) -> dict[Any, Callable[..., Any]]:
    total = partial(_channel_sum, tuned_for=tuned_for)
    return {
        aten.native_batch_norm.default: partial(_batch_norm, total),
        aten.native_batch_norm_backward.default: partial(_batch_norm_backward, total),
        aten.constant_pad_nd.default: _crop,
    }


def _shape(node: object) -> tuple[int, ...]:
    value = node.meta.get("val") if isinstance(node, Node) else None
    return tuple(value.shape) if isinstance(value, Tensor) and value.is_floating_point() else ()


def _is_part(value: Tensor) -> bool:
    """Of a stored tensor. The compiler would take a strided view of it from that one's start."""
    return value.untyped_storage().nbytes() != value.nbytes


def _worth_storing(node: Node, tuned_for: str) -> bool:
    shape = _shape(node)
    if len(shape) == 1:
        uses = {user.target for user in node.users}
        coefficient = aten.unsqueeze.default in uses  # a channel's, about to be broadcast
        if tuned_for == "cpu":
            return coefficient
        # Each store is a kernel: none for a pivot, and one for all the layers' weights together.
        return (coefficient and not _is_part(node.meta["val"])) or SPLIT in uses
    adds = node.target in (aten.add.Tensor, aten.add_.Tensor)
    residual = adds and all(_shape(term) == shape for term in node.args)
    return len(shape) >= 3 and residual and len(node.users) > 1


def steer(module: GraphModule, tuned_for: str) -> None:
    module.graph.eliminate_dead_code()
    _mark_stored(module, tuned_for)
    if tuned_for == "cuda":
        _gather_at_once(module)
    module.recompile()


def _mark_stored(module: GraphModule, tuned_for: str) -> None:
    """Put a strided view after each value worth storing: the compiler must then store it."""
    graph = module.graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    for node in [node for node in calls if _worth_storing(node, tuned_for)]:
        value, users = node.meta["val"], list(node.users)
        if value._base is not None:
            continue
        with graph.inserting_after(node):
            view = graph.call_function(aten.as_strided.default, (node, value.shape, value.stride()))
        for user in users:
            user.replace_input_with(node, view)


def _gather_at_once(module: GraphModule) -> None:
    """Make one GPU kernel, and not one per layer, copy the kernels' gradients into their vector."""
    graph = module.graph
    for join in graph.find_nodes(op="call_function", target=aten.cat.default):
        # The small parts come straight from their sums, with no copy.
        large = [part for part in join.all_input_nodes if _shape(part) > (LARGEST_SUM,)]
        if len(_shape(join)) == 1 and large:
            with graph.inserting_before(join):
                together = graph.call_function(aten._foreach_mul.Scalar, (large, 1))
                for index, part in enumerate(large):
                    copy = graph.call_function(operator.getitem, (together, index))
                    join.replace_input_with(part, copy)
