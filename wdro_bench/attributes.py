"""The state that a module keeps in Python attributes, as tensors and plain values.

A step counter or a running list then resumes as a buffer does, and loading it runs no code.
"""

import functools
import hashlib
import inspect
import io
import pickle
import random
from collections import deque
from collections.abc import Iterable, Iterator
from enum import Enum
from types import CellType, FunctionType, SimpleNamespace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from wdro_bench.config.imports import own_file
from wdro_bench.errors import UserError

SCALARS = (type(None), bool, int, float, str)
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, deque)}
MACHINERY = vars(nn.Module()).keys() - {"training"}
OPAQUE = ("opaque",)
"""Stands for a value that is not saved: a library's object, or a registered weight."""

is_own = functools.cache(lambda module: own_file(module) is not None)


class Attributes:
    """Watches those of a module and its parts, from now on."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        self.module, self.device = module, device
        encode = Encoder.of(module, None)
        self._first = {key: encode(value) for key, value in self._values()}

    def _values(self) -> Iterator[tuple[str, Any]]:
        for path, part in self.module.named_modules():
            yield from ((f"{path}.{n}", v) for n, v in vars(part).items() if n not in MACHINERY)

    def changed(self) -> dict[str, Any]:
        plain, placed = (Encoder.of(self.module, device) for device in (None, self.device))
        return {
            key: placed(value)
            for key, value in self._values()
            if not same(plain(value), self._first.get(key, OPAQUE))
        }

    def digest(self) -> str:
        """Of all of them as they were at first, and of any frozen weights."""
        frozen = [p for p in self.module.parameters() if not p.requires_grad]
        leaves = tree_leaves([self._first, frozen])
        plain = [
            x.detach().cpu().to_dense().double().numpy() if torch.is_tensor(x) else x
            for x in leaves
        ]
        return hashlib.sha256(pickle.dumps([[*self._first], plain])).hexdigest()

    def saved(self) -> dict[str, Any]:
        """Those that have changed, and those with tensors, which may have come from a file."""
        return {k: v for k, v in self._first.items() if has_tensor(v)} | self.changed()


def python_state(watched: Iterable[Attributes]) -> list[str]:
    """What has changed, but for tensors, which are mostly the last batch's activations."""
    changed = (item for attributes in watched for item in attributes.changed().items())
    return [name.lstrip(".") for name, value in changed if not has_tensor(value)]


def restore(module: nn.Module, saved: dict[str, Any], device: torch.device) -> None:
    encode = Encoder.of(module, None)
    for key, value in saved.items():
        path, _, name = key.rpartition(".")
        attributes = vars(module.get_submodule(path))
        attributes[name] = _decode(value, attributes.get(name), device)
        # Tensors in an object, or a library's object, are what a forward pass leaves behind.
        if not (has_tensor(value) or value == OPAQUE or same(value, encode(attributes[name]))):
            raise UserError(
                f"changes {key.lstrip('.')} to a value that cannot be saved. Keep a number or a "
                "flag, and choose by that"
            )


class Encoder:
    """A scalar stays as it is. Anything else becomes a tuple of its kind and its content."""

    def __init__(self, apart: Iterable[object], device: torch.device | None = None) -> None:
        """Tensors on `device` are marked to follow the run to another one."""
        self.apart, self.device = set(map(id, apart)), device

    @classmethod
    def of(cls, module: nn.Module, device: torch.device | None) -> Self:
        return cls([*module.modules(), *module.parameters(), *module.buffers()], device)

    def __call__(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if id(value) in self.apart:
            return OPAQUE
        self.apart.add(id(value))  # against cycles
        try:
            return self._encode(value)
        finally:
            self.apart.remove(id(value))

    def _encode(self, value: Any) -> tuple[Any, ...]:
        match value:
            case Tensor():
                return "tensor", value.detach().to("cpu", copy=True), value.device == self.device
            case np.ndarray() | np.generic() if value.dtype.kind in "biuf":
                return "numpy", torch.tensor(np.array(value)), isinstance(value, np.generic)
            case Enum():
                return "enum", value.name
            case torch.dtype():
                return "dtype", str(value).removeprefix("torch.")
            case torch.device():
                return ("device",)
            case torch.Generator():
                return "generator", self(value.get_state())
            case np.random.Generator():
                return "generator", self(value.bit_generator.state)
            case np.random.RandomState():
                return "generator", self(value.get_state())
            case random.Random():
                return "generator", self(value.getstate())
            case dict():
                return "dict", [(self(key), self(item)) for key, item in value.items()]
            case list() | tuple() | set() | deque():
                kind = next(name for name, kind in SEQUENCES.items() if isinstance(value, kind))
                return kind, [self(item) for item in value]
            case CellType():
                return "cell", self(value.cell_contents)
            case FunctionType() if value.__closure__ and is_own(value.__module__):
                return "closure", self(value.__closure__)
            case Iterator() if not isinstance(value, io.IOBase):
                kind = type(value).__name__
                raise UserError(f"keeps an iterator ({kind}), which cannot be saved to resume from")
        ours = isinstance(value, nn.Module | SimpleNamespace) or is_own(type(value).__module__)
        if ours and hasattr(value, "__dict__"):
            return "object", self(vars(value))
        # Named only so that a change shows: a checkpoint must not choose what gets called.
        return ("function", value.__name__) if inspect.isroutine(value) else OPAQUE


def _decode(saved: Any, current: Any, device: torch.device) -> Any:
    """Containers and objects are changed in place, as others may refer to them."""
    match saved:
        case ("tensor", tensor, follows):
            if isinstance(current, Tensor) and same(current.detach().cpu(), tensor):
                return current
            return tensor.to(device if follows else getattr(current, "device", "cpu"), copy=True)
        case ("numpy", tensor, scalar):
            return tensor.numpy()[()] if scalar else tensor.numpy().copy()
        case ("enum", name) if isinstance(current, Enum):
            return type(current)[name]
        case ("dtype", name) if isinstance(dtype := vars(torch).get(name), torch.dtype):
            return dtype
        case ("device",):
            return current if isinstance(current, torch.device) else device
        case ("generator", state) if current is not None:
            state = _decode(state, None, torch.device("cpu"))
            if isinstance(current, np.random.Generator):
                current.bit_generator.state = state
            else:
                (getattr(current, "set_state", None) or current.setstate)(state)
        case ("dict", pairs):
            current = current if isinstance(current, dict) else {}
            old = dict(enumerate(current))  # a key that was not saved is found by its place
            keyed = ((_decode(k, old.get(i), device), item) for i, (k, item) in enumerate(pairs))
            entries = {key: _decode(item, current.get(key), device) for key, item in keyed}
            current.clear()
            current.update(entries)
        case (kind, list(items)):
            fits = isinstance(current, SEQUENCES[kind])
            old = dict(enumerate(current if fits else ()))
            items = [_decode(item, old.get(index), device) for index, item in enumerate(items)]
            if kind == "tuple" or not fits:
                return getattr(current, "_make", SEQUENCES[kind])(items)
            current.clear()
            (current.update if kind == "set" else current.extend)(items)
        case ("cell", content) if current is not None:
            current.cell_contents = _decode(content, current.cell_contents, device)
        case ("closure", cells) if current is not None:
            _decode(cells, current.__closure__, device)
        case ("object", attributes) if current is not None:
            _decode(attributes, vars(current), device)
        case _ if not isinstance(saved, tuple):
            return saved
    return current


def same(one: Any, other: Any) -> bool:
    """Of two encoded values."""
    if type(one) is not type(other):
        return False
    if isinstance(one, Tensor):
        alike = (one.shape, one.dtype) == (other.shape, other.dtype)
        return alike and torch.allclose(one.to_dense(), other.to_dense(), 0, 0, equal_nan=True)
    if isinstance(one, tuple | list):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(same(*pair) for pair in pairs)
    return one == other or (one != one and other != other)


def has_tensor(encoded: Any) -> bool:
    nested = isinstance(encoded, tuple | list)
    return any(map(has_tensor, encoded)) if nested else isinstance(encoded, Tensor)
