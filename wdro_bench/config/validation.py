"""Turns a failed check into one line that names the key, the value and the fix."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from wdro_bench.config.fields import complaint
from wdro_bench.config.launcher import Slurm
from wdro_bench.config.schema import SECTIONS, RunConfig
from wdro_bench.errors import UserError, suggest

STARTING_POINTS = {
    "launcher": ". Start from launcher=slurm, or from `defaults: [slurm, _self_]`",
    "method": ". Set it, or start the file from `defaults: [erm, _self_]`",
}


def validate(values: Mapping[str, Any]) -> RunConfig:
    try:
        return RunConfig.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and says more.
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        raise UserError(_explain(problem)) from None


def _explain(problem: Mapping[str, Any]) -> str:
    path = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
    if problem["type"] == "extra_forbidden":
        *parents, name = problem["loc"]  # `path` lacks a name such as batch-size
        if "(local)" in parents:
            return f"launcher.{name} goes with launcher=slurm."
        section = SECTIONS.get(parents[0], Slurm) if parents else RunConfig
        key = ".".join([*parents[:1], str(name)])
        hint = f" An option of sbatch is launcher.sbatch.{name}." * (section is Slurm)
        return f"unknown key '{key}'. {suggest(str(name), section.model_fields)}{hint}"
    if problem["type"] == "missing":
        return f"{'.'.join(path)} is not set{STARTING_POINTS.get(path[0], '')}"
    return complaint(".".join(path), problem)
