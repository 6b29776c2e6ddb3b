"""Compiles a function of tensors that takes derivatives.

`torch.compile` cannot follow a double backward. So the function is first traced, derivatives and
all, into one plain graph, and that graph is compiled.
"""

import logging
import warnings
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.fx import GraphModule

from wdro_bench.errors import RunError
from wdro_bench.fast import fusion

CHATTY_LOGGERS = ("torch._inductor.select_algorithm", "torch.utils.cpp_extension")

Function = Callable[..., Sequence[Tensor]]


def traced(function: Function, arguments: Sequence[Tensor], tuned_for: str) -> GraphModule:
    from torch._subclasses.fake_tensor import DataDependentOutputException
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    trace = make_fx(function, fusion.decompositions(tuned_for), "fake", _allow_non_fake_inputs=True)
    try:
        module = trace(*arguments)
    except (DataDependentOutputException, GuardOnDataDependentSymNode) as error:
        raise RunError("the code reads a tensor's value in Python, as to branch on it") from error
    fusion.steer(module, tuned_for)
    return module


def compiled(function: Function, arguments: Sequence[Tensor], tuned_for: str) -> Function:
    """For arguments of these shapes, types and layouts."""
    from torch import _inductor

    for name in CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.ERROR)
    known = _inductor.list_options()
    options = {name: value for name, value in fusion.OPTIONS[tuned_for].items() if name in known}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "TensorFloat32")
        # Unlike `_inductor.compile`, this uses the cache on disk.
        return _inductor.standalone_compile(
            traced(function, arguments, tuned_for),
            list(arguments),
            dynamic_shapes="from_example_inputs",
            options={"config_patches": options},
        )
