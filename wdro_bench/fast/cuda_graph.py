"""Replays a whole step as one CUDA graph, which removes the cost of launching its kernels."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from wdro_bench.fast.compiler import Function

WARM_UP_STEPS = 3


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """An old graph or kernel that was finalised during a capture would invalidate it."""
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def graphed(
    function: Function, inputs: Sequence[Tensor], warm_up: Callable[[], object]
) -> Function:
    """Capture on the current stream, which must not be the default one.

    cuDNN's search and cuBLAS's workspace cannot be captured, so `warm_up` first does the same work.
    """
    fixed = [tensor.clone() for tensor in inputs]
    for _ in range(WARM_UP_STEPS):
        warm_up()
    graph = torch.cuda.CUDAGraph()
    # cuBLAS keeps a workspace per stream. Graphs captured on one stream would share it, and
    # then race when replayed side by side.
    with _no_collection(), torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        outputs = function(*fixed)

    def replay(*inputs: Tensor) -> list[Tensor]:
        for target, source in zip(fixed, inputs, strict=True):
            target.copy_(source)
        graph.replay()
        return [output.clone() for output in outputs]  # the next replay overwrites them

    return replay
