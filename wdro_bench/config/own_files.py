"""Hands the YAML files of a `--config-dir` to Hydra, so that none of their lines goes unheeded."""

import re
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from wdro_bench.config.fields import flatten

GROUPS = ("method", "dataset", "model", "recipe", "launcher")
"""What an experiment chooses by file."""
PACKAGE_LINE = re.compile(rb"^[^\w#]*# *@package +(\S+)", re.MULTILINE)
SWEEP = "hydra.sweeper.params"
FIXED = "(fixed)"
"""Under SWEEP: the experiment gives this key one value, so it inherits no axis for it."""


class OwnFiles(FileConfigSource):
    """Hydra's own reader misses an `@package` line after a comment, `---` or a byte-order mark."""

    @staticmethod
    def scheme() -> str:
        return "own"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        try:
            config = _read(file)
            header = PACKAGE_LINE.search(file.read_bytes())
            package = header[1].decode() if header else None
            if config_path.startswith("experiment/"):
                package, config = "_global_", _experiment(config)
        except (OSError, ValueError) as error:
            raise ValueError(f"{file}: {error}") from None
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


def _read(file: Path) -> Any:
    with file.open("rb") as stream:  # YAML knows its own encodings
        for event in yaml.parse(stream):
            if isinstance(event, yaml.ScalarEvent) and event.implicit[0]:  # no quotes, no tag
                _check_plain(event.value, event.start_mark.line + 1)
        stream.seek(0)
        config = OmegaConf.load(stream)
    if not OmegaConf.is_dict(config):
        raise ValueError("it must hold `key: value` lines")
    return config


def _check_plain(text: str, line: int) -> None:
    if not text:
        raise ValueError(f"line {line} has no value. Give one, or null.")
    # YAML 1.1 takes 010 for octal, and a time limit of 12:00:00 for a number in base 60.
    if re.fullmatch(r"0+[1-7][0-7]+|[1-9]\d*(:[0-5]?\d)+", text):
        raise ValueError(
            f"line {line}: YAML reads {text} as {yaml.safe_load(text)}. Put it in quotes."
        )


def _experiment(config: Any) -> Any:
    if not config:
        raise ValueError("it is empty")
    values: Any = OmegaConf.to_container(config)
    for group in GROUPS:
        if isinstance(name := values.get(group), str):
            raise ValueError(f"choose a {group} by `defaults: [override /{group}: {name}]`")
    choices = [
        key for one in values.pop("defaults", []) or [] if isinstance(one, dict) for key in one
    ]
    keys = [*dict(flatten(values)), *(re.sub(r"^(\w+ +)*/?", "", str(key)) for key in choices)]
    swept = [key.removeprefix(SWEEP).lstrip(".+~") for key in keys if key.startswith(SWEEP)]
    keys = [key for key in keys if not key.startswith(SWEEP) and key not in swept]
    if unused := [key for key in keys if re.match(r"hydra\b", key)]:
        raise ValueError(f"{unused[0]} would have no effect. Of `hydra`, only {SWEEP} is read.")
    return OmegaConf.merge(config, {"hydra": {"sweeper": {"params": dict.fromkeys(keys, FIXED)}}})
