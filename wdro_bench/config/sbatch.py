"""The user's options for sbatch, each of which becomes one line of a shell script."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator

Options = dict[str, str | int | bool | None]
"""True is a bare flag. False and None leave the option out."""

REFUSED = ("array", "wrap", "parsable", "quiet", "test-only")
"""With these, a job could not find its runs, or we could not find the job."""
NEEDED = ("time", "nodes", "signal", "output", "open-mode")
"""submitit always sends these."""


def is_sent(value: object) -> bool:
    return value is not None and value is not False


def _one_line(value: Any) -> Any:
    if isinstance(value, str) and not value.isprintable():
        raise ValueError(f"{value!r} must be one line of text")
    return value


def _checked(typed: Options) -> Options:
    options = {}
    for key, value in typed.items():
        name = re.sub("^cluster$", "clusters", key.lstrip("-").replace("_", "-"))
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise ValueError(f"{key!r} is not the long name of an option, such as constraint")
        if name in REFUSED and is_sent(value):
            raise ValueError(f"{name} would keep wdro-bench from following its jobs")
        if name in NEEDED and not is_sent(value):
            raise ValueError(f"{name} can be replaced, but not left out")
        options[name] = _one_line(value)
    return options


OneLine = AfterValidator(_one_line)
SbatchOptions = Annotated[Options, AfterValidator(_checked)]
