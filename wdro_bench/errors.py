"""The errors that the command line turns into an exit status, and help in wording them."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType

OLDER_BUILD = "the build of torch and torchvision for CUDA 12.6 (cu126), as pytorch.org describes"
"""Builds for CUDA 13 need a driver from 580 on, and have dropped the V100 and all before it."""


class UserError(ValueError):
    """The user's input is wrong: exit status 2, with the cause and the fix in a line or two."""


class RunError(RuntimeError):
    """A run cannot go on, or its files are damaged: exit status 1."""


class Stopped(KeyboardInterrupt):
    """A signal stopped the work, and the runs are saved: exit status 128 plus its number."""


class ChangedModelError(RunError):
    """A run's network, built again, is not the one that it trained."""


class DeviceFaultError(RunError):
    """This process can no longer use its GPU, though a new one may."""

    def __init__(self, cause: str, details: str = "") -> None:  # unpickling passes only `cause`
        super().__init__(cause)
        self.details = details


def letters(name: str) -> str:
    """What the spellings of one name share: `WDRO+MIX` and `wdro_mix`, `CIFAR-10` and `cifar10`."""
    return re.sub(r"[-_+ ]", "", name.lower())


def suggest(typed: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `typed`, or else all of them."""
    names = sorted(valid)
    if nearest := difflib.get_close_matches(typed.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names)}."


def require(module: str, extra: str) -> ModuleType:
    """Import a module that an optional extra brings."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is not installed. In the wdro-bench checkout, run: "
            f'pip install ".[{extra}]"'
        ) from error
