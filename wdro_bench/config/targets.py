"""The user's own classes, named in YAML by `_target_`."""

import functools
import hashlib
import inspect
import pkgutil
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from wdro_bench.config.fields import Section
from wdro_bench.errors import UserError


class Target(Section):
    """A class or function to call; the other keys are its arguments."""

    model_config = ConfigDict(extra="allow", ser_json_inf_nan="strings")

    target: str = Field(alias="_target_")

    @property
    def name(self) -> str:
        return self.target

    def build(self, **offered: Any) -> Any:
        """Call the target, adding those of `offered` that its signature names."""
        from hydra.errors import InstantiationException
        from hydra.utils import instantiate
        from torch import nn

        named = inspect.signature(_resolve(self.target)).parameters
        arguments = {name: value for name, value in offered.items() if name in named}
        try:
            built = instantiate(arguments | self.model_dump(), _convert_="all")
        except InstantiationException as error:
            raise UserError(f"_target_ {self.target}: {error.__cause__ or error}") from error
        if isinstance(built, nn.Module) and not hasattr(built, "_modules"):
            raise UserError(f"_target_ {self.target}: its __init__ must call super().__init__()")
        return built


def _resolve(target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except Exception as error:  # importing the user's file can raise anything
        hint = (
            " Its module must be installed, or lie in the --config-dir or the current folder "
            "(from Python: on sys.path)."
        ) * isinstance(error, ModuleNotFoundError)
        raise UserError(
            f"_target_ {target} cannot be imported ({type(error).__name__}: {error}).{hint}"
        ) from error


@functools.cache
def source_file(target: str) -> tuple[str, bytes]:
    """The name and text of the file that defines the target, whatever its line ends."""
    found = _resolve(target)
    try:
        path = Path(inspect.getfile(inspect.unwrap(found)))
    except TypeError as error:
        raise UserError(f"_target_ {target} is not a class or function in a Python file") from error
    return path.name, path.read_bytes().replace(b"\r\n", b"\n")


def source_digest(target: str) -> str:
    return hashlib.sha256(source_file(target)[1]).hexdigest()[:12]
