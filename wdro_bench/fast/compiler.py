"""Compiles the whole step.

`torch.compile` cannot follow a double backward. So the step is first traced, derivatives and all,
into one plain graph, and that graph is compiled.
"""

import copy
import logging
import warnings

import torch
from torch import Tensor, nn
from torch.fx import GraphModule

from wdro_bench.errors import RunError
from wdro_bench.fast import fusion
from wdro_bench.fast.layers import use_fast_layers
from wdro_bench.faults import first_line, is_device_fault, is_out_of_memory
from wdro_bench.runs.attributes import MACHINERY
from wdro_bench.training.step import Example, Feed, Learner, State, StepFunction

# A compiled gradient may be this many times as far from float32's as the uncompiled one is, plus
# this share of its length: rounding flips a few activations, or the signs of an attack.
ROUNDING_FACTOR, ROUNDING_SHARE = 2, 0.05
CHATTY_LOGGERS = ("torch._inductor.select_algorithm", "torch.utils.cpp_extension")

_compiled: dict[str, StepFunction | str] = {}
"""By kind: the step, or why there is none."""


def _kind(learner: Learner, arguments: list[Tensor], tuned_for: str) -> str:
    """All that the graph depends on. Seeds, γ and the like are tensors, so runs can share it."""
    modules = [(type(module), _constants(module)) for module in learner.modules()]
    tensors = [(t.shape, t.stride(), t.dtype, t.device) for t in arguments]
    return repr((modules, tensors, tuned_for, torch.get_num_threads()))


def _constants(module: nn.Module) -> dict[str, object]:
    """Its attributes, but for those that it lists in `not_in_graph`."""
    apart = {*MACHINERY, *getattr(module, "not_in_graph", ())}
    return {name: value for name, value in vars(module).items() if name not in apart}


def compiled_step(
    learner: Learner, state: State, example: Example, tuned_for: str, *, shared: bool
) -> StepFunction:
    """With `shared`, runs of one kind reuse a compilation, or its failure. The state stays."""
    images, labels, feed = example
    kind = _kind(learner, [images, labels, *feed, *state.values()], tuned_for)
    known = _compiled if shared else {}
    if kind not in known:
        try:
            step = _compile(traced(learner, state, example, tuned_for), state, example, tuned_for)
            _verify(step, learner, example, tuned_for)
        except Exception as error:  # no compiler, no Python headers, no Triton, …
            if is_device_fault(error) or is_out_of_memory(error):
                raise
            known[kind] = first_line(error)
        else:
            known[kind] = step
    if isinstance(found := known[kind], str):
        raise RunError(found)
    return found


def traced(learner: Learner, state: State, example: Example, tuned_for: str) -> GraphModule:
    from torch.fx.experimental.proxy_tensor import make_fx

    def flat_step(images: Tensor, labels: Tensor, *rest: Tensor) -> tuple[Tensor]:
        feed, given = Feed(*rest[:3]), dict(zip(state, rest[3:], strict=True))
        return (learner.step(given, images, labels, feed),)

    images, labels, feed = example
    trace = make_fx(
        flat_step, fusion.decompositions(tuned_for), "fake", _allow_non_fake_inputs=True
    )
    fusion.steer(module := trace(images, labels, *feed, *state.values()), tuned_for)
    return module


def _compile(module: GraphModule, state: State, example: Example, tuned_for: str) -> StepFunction:
    from torch import _inductor

    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    (images, labels, feed), known = example, _inductor.list_options()
    options = {name: value for name, value in fusion.OPTIONS[tuned_for].items() if name in known}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat32")
        # Unlike `_inductor.compile`, this uses the cache on disk.
        function = _inductor.standalone_compile(
            module,
            [images, labels, *feed, *state.values()],
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )

    def step(state: State, images: Tensor, labels: Tensor, feed: Feed) -> Tensor:
        return function(images, labels, *feed, *state.values())[0]

    return step


def _verify(step: StepFunction, learner: Learner, example: Example, tuned_for: str) -> None:
    """A step that was compiled wrongly still trains and still lowers the loss, so compare it.

    The uncompiled step needs more memory. Where it does not fit, it takes a part of the batch and
    the compiled one takes that part repeated, which has the same statistics and mean gradient.
    """
    images, labels, feed = example
    in_float32, size = copy.deepcopy(learner), len(feed.plan)
    use_fast_layers(in_float32.network, tuned_for=tuned_for)

    def gradient(function: StepFunction, count: int, copies: int = 1) -> Tensor:
        plan, draws = (torch.cat([t[:count]] * copies) if len(t) == size else t for t in feed[:2])
        function(state := learner.initial_state(), images, labels, Feed(plan, draws, feed.rates))
        return state["adam_mean"]

    for count in (count for count in range(size, 1, -1) if size % count == 0):
        found = gradient(step, count, size // count)
        try:
            exact, uncompiled = gradient(in_float32.step, count), gradient(learner.step, count)
        except Exception as failure:
            if is_out_of_memory(failure):
                continue
            raise
        error, usual = ((g - exact).norm() / exact.norm() for g in (found, uncompiled))
        if usual.isfinite() and not error <= ROUNDING_FACTOR * usual + ROUNDING_SHARE:
            raise RunError(f"its gradient is {error:.0%} away from the uncompiled one")
        return
    raise RunError("there is too little memory to check it")
