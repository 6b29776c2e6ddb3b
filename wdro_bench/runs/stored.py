"""A stored run as something to use again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wdro_bench.config.schema import RunConfig
from wdro_bench.config.targets import Target, source_digest, source_path
from wdro_bench.config.validation import validate
from wdro_bench.errors import UserError
from wdro_bench.records import SOURCE_DIGEST, Run


def stored_config(record: Run, changes: Mapping[str, Any], *, trusted: bool) -> RunConfig:
    """The run's config, fit for testing its network on this machine.

    A run folder is data, so a `_target_` in it is imported only if the user `trusted` it.
    """
    values = dict(record.config)
    # Testing needs no objective, so none of the user's penalties or perturbations are imported.
    method = {key: values["method"].get(key) for key in ("label", "test_filter")}
    values["method"] = method | {"weight_decay": 0, "smoothing": 0}
    values |= {
        "steps": record.step,
        "image_share": None,
        "stop_after": None,
        "tensorboard": False,
        "launcher": {"name": "local"},
    }
    values |= {"device": "auto", "gpu": values["gpu"] | {"devices": "all"}}
    if values["data_dir"] and not Path(values["data_dir"]).exists():
        values["data_dir"] = None  # a path on the machine that trained it
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        values |= {section: values[section] | {name: value}} if section else {name: value}
    config = validate(RunConfig, values)
    if isinstance(config.model, Target):
        target = config.model.target
        if not trusted:
            raise UserError(
                f"this run's model is built by {target}, which would be imported and called. "
                "If you trust it, say so with --trust (trust=True in Python)."
            )
        if source_digest(source_path(target)) != record.settings["model" + SOURCE_DIGEST]:
            raise UserError(
                f"the file that defines {target} has changed since this run. Restore it from the "
                "copy in the run's folder."
            )
    return config
