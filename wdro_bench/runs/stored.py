"""A stored run as something to use again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wdro_bench.config.fields import Mark
from wdro_bench.config.schema import RunConfig, marked
from wdro_bench.config.targets import Target, source_digest, source_path
from wdro_bench.config.validation import validate
from wdro_bench.errors import UserError
from wdro_bench.records import SOURCE_DIGEST, Run


def stored_config(record: Run, changes: Mapping[str, Any], *, trusted: bool) -> RunConfig:
    """The run's config, fit for testing its network on this machine.

    A run folder is data, so its model's `_target_` is imported only if the user `trusted` it.
    Testing needs no objective, so a penalty or perturbation of theirs is never imported.
    """
    values = {key: value for key, value in record.config.items() if key not in marked(Mark.SHARED)}
    values |= {"tensorboard": False, "gpu": record.config["gpu"] | {"devices": "all"}}
    if values["data_dir"] and not Path(values["data_dir"]).exists():
        values["data_dir"] = None  # a path on the machine that trained it
    for key, value in changes.items():
        section, _, name = key.rpartition(".")
        values |= {section: values[section] | {name: value}} if section else {name: value}
    config = validate(values)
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
