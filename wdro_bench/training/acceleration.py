"""Replaces a trainer's step by a compiled one and a CUDA graph, where those check out."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from wdro_bench.errors import RunError
from wdro_bench.fast import compiler
from wdro_bench.fast.cuda_graph import graphed
from wdro_bench.fast.layers import use_fast_layers
from wdro_bench.faults import first_line, is_device_fault, is_out_of_memory
from wdro_bench.hardware import full_float32, wait_for
from wdro_bench.records import Route
from wdro_bench.runs.attributes import MACHINERY, python_state
from wdro_bench.training.step import Example, Feed, Learner, State, StepFunction
from wdro_bench.training.trainer import Trainer

# A compiled gradient may be this many times as far from float32's as the uncompiled one is, plus
# this share of its length: rounding flips a few activations, or the signs of an attack.
ROUNDING_FACTOR, ROUNDING_SHARE = 2, 0.05

_known: dict[str, StepFunction | str] = {}
"""By kind: the compiled step, or why there is none."""


@full_float32()
def accelerate(
    trainer: Trainer,
    say: Callable[[str], None],
    trying: Callable[[Route | None], None] = lambda _: None,
) -> None:
    """Compile and capture the step, where the settings call for it and as far as that works.

    `trying` hears of each route as it is tried, since a fault in one can end the process.
    """
    example = trainer.images, trainer.labels, trainer.feeder[trainer.steps_done]

    def works(route: Route, build: Callable[[], StepFunction]) -> bool:
        trying(route)
        try:
            trainer.step_function, failure = build(), None
        except Exception as error:
            if is_out_of_memory(error):  # which fewer neighbours may mend
                trying(None)
                raise
            failure = first_line(error)
            wait_for(trainer.device)  # raises if the GPU can no longer be used
            say(f"Training without {route}, which failed: {failure}")
        trying(None)
        return failure is None

    if trainer.execution.compiled and not works("compilation", lambda: _compiled(trainer, example)):
        trainer.execution = trainer.execution.model_copy(update={"compiled": False})
    if trainer.tuned_for == "cuda" and trainer.config.uses_graph(trainer.execution.engine):
        works("CUDA graphs", lambda: _graphed(trainer.step_function, trainer.state, example))


def _compiled(trainer: Trainer, example: Example) -> StepFunction:
    if not trainer.config.has_own_code:
        return compiled_step(
            trainer.learner, trainer.state, example, trainer.tuned_for, shared=True
        )
    # Tracing runs the user's code, which may change its modules. So it gets spare ones.
    spare = Trainer(
        trainer.config, trainer.data, trainer.device, trainer.execution, tuned_for=trainer.tuned_for
    )
    spare.load_state_dict(trainer.state_dict())
    spare.step()  # after which caches have settled
    spare.learner.live, watched = False, spare.watched_from_now()
    step = compiled_step(spare.learner, trainer.state, example, trainer.tuned_for, shared=False)
    if changed := python_state(watched):
        raise RunError(f"it would freeze {changed[0]}, which changes from step to step")
    return step


def _graphed(step: StepFunction, state: State, example: Example) -> StepFunction:
    """The graph keeps the addresses of the state and the data: change those only in place."""
    images, labels, feed = example
    scratch = {name: tensor.clone() for name, tensor in state.items()}
    replay = graphed(
        lambda *feed: [step(state, images, labels, Feed(*feed))],
        feed,
        warm_up=lambda: step(scratch, *example),
    )
    scratch.clear()
    return lambda state, images, labels, feed: replay(*feed)[0]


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
    known = _known if shared else {}
    if kind not in known:
        try:
            step = _compile(learner, state, example, tuned_for)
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


def _compile(learner: Learner, state: State, example: Example, tuned_for: str) -> StepFunction:
    def flat_step(images: Tensor, labels: Tensor, *rest: Tensor) -> tuple[Tensor]:
        feed, given = Feed(*rest[:3]), dict(zip(state, rest[3:], strict=True))
        return (learner.step(given, images, labels, feed),)

    images, labels, feed = example
    flat = compiler.compiled(flat_step, [images, labels, *feed, *state.values()], tuned_for)
    return lambda state, images, labels, feed: flat(images, labels, *feed, *state.values())[0]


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
        return state[learner.optimiser.moments[0]]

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
