"""Replays a whole step as one CUDA graph, which removes the cost of launching its kernels."""

import contextlib
import gc
from collections.abc import Iterator

import torch
from torch import Tensor

from wdro_bench.training.step import Feed, State, StepFunction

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


def graphed_step(
    step: StepFunction, state: State, images: Tensor, labels: Tensor, feed: Feed
) -> StepFunction:
    """Capture `step` on the current stream, which must be the run's own and not the default.

    The graph keeps the addresses of `state`, `images` and `labels`: change them only in place.
    """
    fixed = Feed(*(tensor.clone() for tensor in feed))
    # cuDNN's search and cuBLAS's workspace cannot be captured. On copies, they leave no update.
    scratch = {name: tensor.clone() for name, tensor in state.items()}
    for _ in range(WARM_UP_STEPS):
        step(scratch, images, labels, fixed)
    del scratch
    graph = torch.cuda.CUDAGraph()
    # cuBLAS keeps a workspace per stream. Graphs captured on one stream would share it, and
    # then race when replayed side by side.
    with _no_collection(), torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        log = step(state, images, labels, fixed)

    def replay(state: State, images: Tensor, labels: Tensor, feed: Feed) -> Tensor:
        for target, source in zip(fixed, feed, strict=True):
            target.copy_(source)
        graph.replay()
        return log.clone()  # the next replay overwrites it

    return replay
