"""Turns configs into jobs: which run each one is, where it lives and what is left to do."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wdro_bench.config.schema import RunConfig
from wdro_bench.data import describe
from wdro_bench.data.subsets import check_size
from wdro_bench.errors import RunError, UserError
from wdro_bench.files import file_in_the_way
from wdro_bench.records import CLEAN, Condition, DataRecord, Result, Run, Setting, run_name
from wdro_bench.runs.folder import Failure, RunFolder, find_runs
from wdro_bench.runs.identity import digest, folder_name, settings_of

SHARED_KEYS = (
    "runs_dir",
    "device",
    "gpu",
    "launcher",
    "compile",
    "stop_after",
    "checkpoint_seconds",
)
"""These do not make a new run, so sweeping over one would silently train once."""


@dataclass(frozen=True, eq=False)
class Job:
    config: RunConfig
    data: DataRecord
    settings: dict[str, Setting]
    folder: RunFolder
    conditions: tuple[Condition, ...]
    earlier_failure: Failure | None
    """As the job was planned. It is retried; a newer one is another worker's, and is not."""

    @functools.cached_property
    def id(self) -> str:
        return digest(self.settings)

    @property
    def name(self) -> str:
        return run_name(self.settings)

    def unmeasured(self, record: Run) -> list[Condition]:
        measured = {measurement.condition for measurement in record.measurements}
        return [condition for condition in self.conditions if condition not in measured]

    def is_done(self, record: Run | None) -> bool:
        """A run that is already past `stop_after` is left as it is."""
        if record is None or record.step < self.config.last_step:
            return False
        if record.step == self.config.total_steps:
            return isinstance(record, Result) and not self.unmeasured(record)
        return record.step > self.config.last_step or not self.unmeasured(record)


def conditions_of(config: RunConfig) -> tuple[Condition, ...]:
    """Clean and each noise level, on the test set and on any validation set."""
    test = CLEAN, *(Condition(level=level, noise_seed=config.noise_seed) for level in config.noise)
    validation = tuple(one.model_copy(update={"split": "validation"}) for one in test)
    return test + validation if config.validation_size else test


def plan(configs: Sequence[RunConfig]) -> list[Job]:
    """One job per distinct run, in the order given."""
    for key in SHARED_KEYS:
        if any(getattr(config, key) != getattr(configs[0], key) for config in configs):
            raise UserError(f"{key} does not make a new run, so a sweep takes one value of it")
    runs_dir, described = configs[0].runs_dir, functools.cache(describe)
    if file_in_the_way(runs_dir):
        raise UserError(f"runs_dir={runs_dir} is not a folder")
    existing, names = _existing(runs_dir)
    jobs: dict[str, Job] = {}
    for config in configs:
        data = described(config.source)
        if config.dataset.name == "own":  # renaming the file must not orphan its runs
            data = data.model_copy(update={"name": names.get(data.fingerprint, data.name)})
        if config.train_size:
            check_size(config.train_size, data)
        settings = settings_of(config, data)
        folder = existing.get(digest(settings)) or RunFolder(runs_dir / folder_name(settings))
        job = Job(config, data, settings, folder, conditions_of(config), folder.failure())
        if twin := jobs.get(job.id):
            job = replace(twin, conditions=tuple(dict.fromkeys(twin.conditions + job.conditions)))
        jobs[job.id] = job
    return list(jobs.values())


def _existing(runs_dir: Path) -> tuple[dict[str, RunFolder], dict[str, str]]:
    """Runs by id, wherever they have been moved, and their data sets' names by fingerprint."""
    found, names = [], {}
    for folder in find_runs(runs_dir):
        # A damaged run is still claimed, so that its job reports it and does not start afresh.
        rank, id = (0, 0), folder.path.name.rpartition("-")[2]
        for read in folder.read, folder.read_start:
            with contextlib.suppress(RunError):
                if record := read():
                    rank, id = (record.step, len(record.measurements)), record.id
                    names[record.data.fingerprint] = record.data.name
                break
        found.append((rank, id, folder))
    # Of merged copies, the furthest counts.
    return {id: folder for _, id, folder in sorted(found, key=lambda entry: entry[0])}, names
