"""Turns a failed check into one line that names the key, the value and the fix."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from wdro_bench.config import schema
from wdro_bench.config.method import Method
from wdro_bench.errors import UserError, suggest

Model = TypeVar("Model", bound=BaseModel)
SECTIONS: dict[str, type[BaseModel]] = {
    "method": Method,
    "dataset": schema.DatasetConfig,
    "model": schema.BuiltInModel,
    "gpu": schema.Gpu,
    "launcher": schema.Slurm,
}
STARTING_POINTS = {
    "launcher": ". Start from launcher=slurm, or from `defaults: [slurm, _self_]`",
    "method": ". Set it, or start the file from `defaults: [erm, _self_]`",
}


def validate(kind: type[Model], values: Mapping[str, Any]) -> Model:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and says more.
        problem = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        path = [part for part in problem["loc"] if isinstance(part, str) and part.isidentifier()]
        raise UserError(_explain(kind, path, problem)) from None


def _explain(kind: type[BaseModel], path: list[str], problem: Mapping[str, Any]) -> str:
    key, value = ".".join(path), problem["input"]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    if problem["type"] == "extra_forbidden":
        *parents, name = problem["loc"]  # `path` lacks a name such as batch-size
        if "(local)" in parents:
            return f"launcher.{name} goes with launcher=slurm."
        section = SECTIONS[parents[0]] if parents else kind
        key = ".".join([*parents[:1], str(name)])
        hint = f" An option of sbatch is launcher.sbatch.{name}." * (section is schema.Slurm)
        return f"unknown key '{key}'. {suggest(str(name), section.model_fields)}{hint}"
    if problem["type"] == "missing":
        return f"{key} is not set{STARTING_POINTS.get(path[0], '')}"
    if problem["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", problem["ctx"]["expected"])
        return f"{key}={value}: unknown value. {suggest(str(value), choices)}"
    if isinstance(value, dict):
        return f"{key}: {reason}" if key else reason
    return f"{key}={value}: {reason}"
