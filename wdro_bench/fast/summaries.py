"""Python values in a form that is quick to make, and differs once they have been changed."""

from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wdro_bench.attributes import SCALARS, is_own

DEEPEST = 3


def summary(value: Any, depth: int = DEEPEST) -> Any:
    """Hashable. That of a user's function covers its closure and the globals that it names."""
    if type(value) in SCALARS or isinstance(value, np.generic | Enum | torch.dtype):
        return value
    if isinstance(value, Tensor):
        return id(value), value.is_inference() or value._version
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if not depth or isinstance(value, nn.Module | ModuleType | type):
        return None
    if isinstance(value, FunctionType):
        if value.__module__ != "__main__" and not is_own(value.__module__ or ""):
            return value
        named = [value.__globals__.get(name) for name in value.__code__.co_names]
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        # A closure may well hold a weight, which changes as it should.
        return value, summary([v for v in held + named if not isinstance(v, Tensor)], depth)
    if isinstance(value, MethodType):
        value = value.__func__, value.__self__
    elif isinstance(value, dict):
        value = [*value, *value.values()]
    elif not isinstance(value, list | tuple | set):
        value = getattr(value, "__dict__", {}).values()
    return tuple([v if type(v) in SCALARS else summary(v, depth - 1) for v in value])


def surroundings(part: nn.Module) -> list[Any]:
    """What one module's `forward` and hooks can read, apart from its attributes."""
    forward = part._forward_hooks, part._forward_pre_hooks
    hooks = (*forward, part._backward_hooks, part._backward_pre_hooks)
    code = type(part).__dict__.get("forward"), *(hook for kind in hooks for hook in kind.values())
    return [*(key for kind in hooks for key in kind), *map(summary, code)]
