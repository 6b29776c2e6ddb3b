"""A class or function with its arguments: the user's own, named by `_target_`, or a built-in."""

import functools
import hashlib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from wdro_bench.config.fields import Section
from wdro_bench.config.registry import Kind, built_ins
from wdro_bench.errors import UserError


class Target(Section):
    """A class or function to call; the other keys are its arguments."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="strings")

    target: str = Field(alias="_target_")

    @property
    def name(self) -> str:
        return self.target

    @property
    def names(self) -> list[str]:
        """This `_target_` and those among its arguments."""
        return list(_targets_in(self.model_dump()))

    def build(self, **offered: Any) -> Any:
        """Call the target, adding those of `offered` that its signature names."""
        named = inspect.signature(resolve(self.target)).parameters
        arguments = {name: value for name, value in offered.items() if name in named}
        open_ended = any(one.kind is one.VAR_KEYWORD for one in named.values())
        if open_ended and "num_classes" in offered and not {"classes", "num_classes"} & {*named}:
            try:  # the builders of torchvision and timm take it among their **kwargs
                return self._call(arguments | {"num_classes": offered["num_classes"]})
            except UserError as error:
                if not isinstance(error.__cause__, TypeError):
                    raise
        return self._call(arguments)

    def _call(self, arguments: dict[str, Any]) -> Any:
        from hydra.errors import InstantiationException
        from hydra.utils import instantiate
        from torch import nn

        try:
            built = instantiate(arguments | self.model_dump(), _convert_="all")
        except InstantiationException as error:
            cause = error.__cause__ or error
            ours = isinstance(cause, UserError) and self.target.startswith("wdro_bench.")
            raise UserError(f"_target_ {self.target}: " * (not ours) + str(cause)) from cause
        if isinstance(built, nn.Module) and not hasattr(built, "_modules"):
            raise UserError(f"_target_ {self.target}: its __init__ must call super().__init__()")
        return built


def built_in_target(kind: Kind, name: str, values: Mapping[str, Any]) -> Target:
    found = built_ins(kind)[name]
    arguments = {one.name: values[key] for key, one in found.arguments.items() if key in values}
    return Target(_target_=found.target, **arguments)


def _targets_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from [value["_target_"]] if "_target_" in value else []
        value = list(value.values())
    for item in value if isinstance(value, list) else []:
        yield from _targets_in(item)


def resolve(target: str) -> Any:
    # What `instantiate` uses. Its public wrapper, `get_object`, also logs each failure.
    from hydra._internal.utils import _locate

    if target.startswith("__main__."):
        raise UserError(f"_target_ {target} must be in a module, for other processes to import")
    try:
        return _locate(target)
    except Exception as error:  # importing the user's file can raise anything
        cause = error.__cause__ or error
        hint = (
            " Its module must be installed, or lie in the --config-dir or the current folder "
            "(from Python: on sys.path)."
        ) * isinstance(cause, ModuleNotFoundError)
        raise UserError(
            f"_target_ {target} cannot be imported ({type(cause).__name__}: {cause}).{hint}"
        ) from error


@functools.cache
def read_source(path: Path) -> bytes:
    """As it was first read, which is when it was imported, and whatever its line ends."""
    return path.read_bytes().replace(b"\r\n", b"\n")


def source_path(target: str) -> Path:
    try:
        return Path(inspect.getfile(inspect.unwrap(resolve(target))))
    except TypeError as error:
        raise UserError(f"_target_ {target} is not a class or function in a Python file") from error


def source_digest(path: Path) -> str:
    return hashlib.sha256(read_source(path)).hexdigest()[:12]
