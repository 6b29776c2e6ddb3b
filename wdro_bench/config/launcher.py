"""Where a command's runs are trained: here, or by SLURM with the user's options for sbatch."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag

from wdro_bench.config.fields import Count, Section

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


class Local(Section):
    name: Literal["local"]


class Slurm(Section):
    name: Literal["slurm"]
    partition: Annotated[str | None, Field(coerce_numbers_to_str=True), OneLine] = None
    account: Annotated[str | None, Field(coerce_numbers_to_str=True), OneLine] = None
    minutes: Annotated[Count, Field(ge=2)]
    gpus: Annotated[int, Field(ge=0, le=1)]
    cpus: Count | None = None
    memory_gb: Count | None = None
    runs_per_job: Count
    parallel_jobs: Count
    max_requeues: Count
    sbatch: SbatchOptions


def _launcher_tag(value: Any) -> str:
    return "(local)" if dict(value).get("name") == "local" else "(slurm)"


Launcher = Annotated[
    Annotated[Local, Tag("(local)")] | Annotated[Slurm, Tag("(slurm)")],
    Discriminator(_launcher_tag),
]
