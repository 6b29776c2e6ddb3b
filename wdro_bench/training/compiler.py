"""Compiles the whole step.

`torch.compile` cannot follow a double backward. So the step is first traced, derivatives and all,
into one plain graph, and that graph is compiled.
"""

import contextlib
import copy
import logging
import warnings

import torch
from torch import Tensor, nn

from wdro_bench.errors import RunError
from wdro_bench.models.layers import use_fast_layers
from wdro_bench.training import fusion
from wdro_bench.training.step import Feed, Learner, State, StepFunction

# A compiled gradient may be this many times as far from float32's as the uncompiled one is, plus
# this share of its length: rounding flips a few activations, or the signs of an attack.
ROUNDING_FACTOR, ROUNDING_SHARE = 2, 0.05
CHATTY_LOGGERS = ("torch._inductor.select_algorithm", "torch.utils.cpp_extension")

_compiled: dict[str, StepFunction] = {}


def _kind(learner: Learner, arguments: list[Tensor]) -> str:
    """All that the graph depends on. Seeds, γ and the like are tensors, so runs can share it."""
    modules = [(type(module), _constants(module)) for module in learner.modules()]
    tensors = [(t.shape, t.stride(), t.dtype, t.device) for t in arguments]
    return repr((modules, tensors, torch.get_num_threads()))


def _constants(module: nn.Module) -> dict[str, object]:
    """Its attributes, but for those that it lists in `not_in_graph`."""
    apart = {*vars(nn.Module()), *getattr(module, "not_in_graph", ())} - {"training"}
    return {name: value for name, value in vars(module).items() if name not in apart}


def compiled_step(
    learner: Learner, state: State, images: Tensor, labels: Tensor, feed: Feed, *, shared: bool
) -> StepFunction:
    """With `shared`, runs of the same kind reuse one compilation. The state is left as it is."""
    arguments = [images, labels, *feed, *state.values()]
    if not shared:
        return _compile(learner, list(state), arguments)
    if (kind := _kind(learner, arguments)) not in _compiled:
        _compiled[kind] = _compile(learner, list(state), arguments)
    return _compiled[kind]


def _compile(learner: Learner, names: list[str], arguments: list[Tensor]) -> StepFunction:
    from torch import _inductor
    from torch.fx.experimental.proxy_tensor import make_fx

    def flat_step(images: Tensor, labels: Tensor, *rest: Tensor) -> tuple[Tensor]:
        feed, state = Feed(*rest[:3]), dict(zip(names, rest[3:], strict=True))
        return (learner.step(state, images, labels, feed),)

    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    trace = make_fx(flat_step, fusion.DECOMPOSITIONS, "fake", _allow_non_fake_inputs=True)
    module, kind, known = trace(*arguments), arguments[0].device.type, _inductor.list_options()
    module.graph.eliminate_dead_code()
    fusion.mark_stored(module)
    if kind == "cuda":
        fusion.gather_at_once(module)
    options = {name: value for name, value in fusion.OPTIONS[kind].items() if name in known}
    module.recompile()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat32")
        # Unlike `_inductor.compile`, this uses the cache on disk.
        function = _inductor.standalone_compile(
            module,
            list(arguments),
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )

    def step(state: State, images: Tensor, labels: Tensor, feed: Feed) -> Tensor:
        return function(images, labels, *feed, *state.values())[0]

    _verify(step, learner, arguments[0], arguments[1], Feed(*arguments[2:5]))
    return step


def _verify(
    step: StepFunction, learner: Learner, images: Tensor, labels: Tensor, feed: Feed
) -> None:
    """A step that was compiled wrongly still trains and still lowers the loss, so compare it."""

    def gradient(function: StepFunction) -> Tensor:
        function(state := learner.initial_state(), images, labels, feed)
        return state["adam_mean"]

    found = gradient(step)  # also finishes the work that waits for the first call
    in_float32 = copy.deepcopy(learner)
    use_fast_layers(in_float32.network)
    with contextlib.suppress(torch.OutOfMemoryError):  # only the compiled step may fit
        exact = gradient(in_float32.step)
        error, usual = ((g - exact).norm() / exact.norm() for g in (found, gradient(learner.step)))
        if usual.isfinite() and not error <= ROUNDING_FACTOR * usual + ROUNDING_SHARE:
            raise RunError(f"its gradient is {error:.0%} away from the uncompiled one")
