"""Expands the words of a command into one checked config per run."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from wdro_bench.config.library import NOTHING, Library
from wdro_bench.config.method import Method
from wdro_bench.config.overrides import MAX_RUNS, Axis, flatten, is_text, parse_entry, parse_word
from wdro_bench.config.own_files import FIXED
from wdro_bench.config.schema import RunConfig
from wdro_bench.config.validation import validate
from wdro_bench.errors import UserError, suggest
from wdro_bench.records import PAPER_RECIPE, RECIPE_KEYS


def compose_runs(
    words: Sequence[str], config_dirs: Sequence[Path] = (), *, sweep: bool = False
) -> list[RunConfig]:
    """Every combination of the words' values; with `sweep`, of the experiment's own as well."""
    library = Library(config_dirs)
    typed = {axis.key: axis for axis in map(parse_word, words)}  # as in Hydra, the last wins
    experiments = _with_file_names(typed.pop("experiment", Axis("", "experiment", [None])), library)
    grids = []
    for name in _listed(experiments):
        preset, recipes = _preset(library, name) if sweep or "recipe" in typed else ({}, [])
        by_key = preset if sweep else {}
        for axis in typed.values():
            _add(by_key, axis)
        axes = [_with_file_names(axis, library) for axis in by_key.values()]
        grids.append((sorted([*axes, Axis("", "experiment", [name])], key=_row_order), recipes))
    if sum(math.prod(len(_listed(axis)) for axis in axes) for axes, _ in grids) > MAX_RUNS:
        raise UserError(f"the sweep has more than {MAX_RUNS:,} combinations. Split it.")
    return [
        _one_run(library, list(zip(axes, values, strict=True)), recipes)
        for axes, recipes in grids
        for values in itertools.product(*map(_listed, axes))
    ]


def _listed(axis: Axis) -> list[Any]:
    if not isinstance(axis.values, list):
        raise UserError(f"{axis.key}: glob() chooses among files, such as method=glob(*)")
    return axis.values


def _row_order(axis: Axis) -> int:
    """Methods vary fastest, then seeds, so that a partial sweep gives whole rows of a table."""
    return {"seed": 1, "method": 2}.get(axis.key.partition(".")[0], 0)


def _preset(library: Library, experiment: str) -> tuple[dict[str, Axis], list[str]]:
    """An experiment's axes by key, and the recipes that it chooses itself."""
    composed = library.compose((("experiment", experiment),))
    axes: dict[str, Axis] = {}
    for head, value in composed.sweep.items():
        if value == FIXED:
            axes.pop(head, None)
        else:
            _add(axes, parse_entry(head, value))
    if "experiment" in axes:
        raise UserError(f"experiment={experiment} cannot sweep experiments. Type experiment=A,B.")
    swept = _listed(_with_file_names(axes["recipe"], library)) if "recipe" in axes else []
    return axes, [composed.recipe, *swept]


def _add(axes: dict[str, Axis], axis: Axis) -> None:
    """`~key` on an axis that is there already only takes that axis away."""
    if axis.prefix == "~" and axis.key in axes:
        del axes[axis.key]
    else:
        axes[axis.key] = axis


def _with_file_names(axis: Axis, library: Library) -> Axis:
    """For an axis that chooses among files: their names, with any glob() expanded."""
    _, key, values = axis
    if key not in library.groups:
        return axis
    names = values if isinstance(values, list) else values.filter(list(library.groups[key]))
    if not names:
        raise UserError(f"{key}: no file matches. Choose from: {', '.join(library.groups[key])}")
    return Axis("", key, [library.option(key, name) for name in names])


def _one_run(
    library: Library, settings: list[tuple[Axis, Any]], own_recipes: list[str]
) -> RunConfig:
    choices = sorted((axis.key, value) for axis, value in settings if axis.key in library.groups)
    composed = library.compose(tuple(choices))
    # An experiment adjusts its own recipe, but gives way to another that is typed.
    under, over = composed.recipe_values, composed.values
    if "recipe" in dict(choices) and composed.recipe not in own_recipes:
        under, over = over, under
    values = copy.deepcopy(library.paper | under | over)
    dataset = values["dataset"]
    if dataset.get("path") and dataset.get("name") != "own" and "dataset" not in dict(choices):
        raise UserError("dataset.path goes with `defaults: [override /dataset: own]`.")
    texts = [(axis, value) for axis, value in settings if is_text(axis.key)]
    for axis, value in settings:
        if axis.key not in library.groups and not is_text(axis.key):
            _assign(values, axis, value, composed.method, library)
    values = _resolved(values)
    for axis, value in texts:  # after resolving, so that a `${` stays text
        _assign(values, axis, value, composed.method, library)
    if "label" in values["method"]:
        raise UserError("method.label cannot be set: a method is labelled by its file's name.")
    as_written = library.compose((("experiment", NOTHING), ("method", composed.method)))
    label = _label(composed.method, as_written.values["method"], values["method"])
    labels = {
        "method": values["method"] | {"label": label},
        "recipe": _recipe_label(library, composed.recipe, values),
    }
    return validate(RunConfig, values | labels)


def _recipe_label(library: Library, name: str, used: Mapping[str, Any]) -> str:
    """Changes to the paper's recipe are ordinary settings, which captions list one by one."""
    if name == PAPER_RECIPE:
        return name
    chosen = library.compose((("experiment", NOTHING), ("recipe", name)))
    written = library.paper | chosen.recipe_values
    return _label(name, *({key: one.get(key) for key in RECIPE_KEYS} for one in (written, used)))


def _resolved(values: dict[str, Any]) -> Any:
    if "${" not in repr(values):
        return values
    try:
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from None


def _assign(values: dict[str, Any], axis: Axis, value: Any, method: str, library: Library) -> None:
    *parents, last = axis.key.split(".")
    if axis.key == "dataset.path" and values["dataset"].get("name") != "own":
        raise UserError("dataset.path goes with dataset=own. For CIFAR's folder, use data_dir.")
    section: Any = values
    # A recipe's keys are top-level settings by now, so `+recipe.lr` would set nothing.
    adding = axis.prefix.startswith("+") and parents[:1] != ["recipe"]
    adding |= parents == ["launcher"] and not axis.prefix  # validation knows its keys
    for name in parents:
        if isinstance(section, dict):
            section = section.setdefault(name, {}) if adding else section.get(name)
    if not isinstance(section, dict) or not (adding or last in section):
        if parents == ["method"] and last in Method.model_fields:
            raise UserError(
                f"method={method} has no {last}. Choose a method that has, or add to this one "
                f"with +{axis.key}=VALUE."
            )
        if parents[:1] == ["method"] and parents[1:] and not isinstance(section, dict):
            raise UserError(
                f"method={method} has no {axis.key}. To compare it with a method that has, run "
                "two sweeps into one runs_dir."
            )
        keys = [*library.groups, *(key for key, _ in flatten(values))]
        namesakes = (key for key in keys if key.rpartition(".")[2] == last)
        raise UserError(f"unknown key '{axis.key}'. {suggest(next(namesakes, axis.key), keys)}")
    if axis.prefix == "~":
        del section[last]
    else:
        section[last] = copy.deepcopy(value)


def _label(name: str, written: Mapping[str, Any], used: Mapping[str, Any]) -> str:
    before, after = dict(flatten(written)), dict(flatten(used))
    changed = [
        f"{key}={_spelt(after.get(key))}"
        for key in sorted(before.keys() | after.keys())
        if _spelt(before.get(key)) != _spelt(after.get(key)) and "${" not in str(before.get(key))
    ]
    return f"{name}({','.join(changed)})" if changed else name


def _spelt(value: Any) -> str:
    """One spelling per value: 1, 1.0 and 1e0 are the same setting."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f"{value:.15g}"
    return "none" if value is None else str(value)
