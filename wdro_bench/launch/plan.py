"""Turns configs into jobs: which run each one is, where it lives and what is left to do."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wdro_bench.config.schema import RunConfig
from wdro_bench.config.targets import source_digest, source_path
from wdro_bench.data import Dataset, describe
from wdro_bench.data.subsets import check_size
from wdro_bench.errors import RunError, UserError
from wdro_bench.files import file_in_the_way
from wdro_bench.observe import Observer, built_in_behaviour
from wdro_bench.records import (
    CLEAN,
    SOURCE_DIGEST,
    Behaviour,
    Condition,
    DataRecord,
    Result,
    Run,
    Setting,
    run_name,
)
from wdro_bench.runs.behaviour import changes_since, described, differences
from wdro_bench.runs.existing import Existing
from wdro_bench.runs.folder import Failure, RunFolder
from wdro_bench.runs.identity import digest, settings_of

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
    own_behaviour: Behaviour | None = None
    """That of the user's code, as the job was planned. None for a job that only measures."""
    changes: tuple[str, ...] = ()
    """What has changed since an earlier run with these settings, if that is why this one is new."""

    @functools.cached_property
    def id(self) -> str:
        return digest(self.settings)

    @property
    def name(self) -> str:
        return run_name(self.settings)

    @property
    def behaviour(self) -> Behaviour:
        own = self.own_behaviour
        return {} if own is None else built_in_behaviour(self.config) | own

    def check_unchanged(self, data: Dataset) -> None:
        """A queued job, or a worker that replaces a dead one, imports and reads its files anew."""
        changed = differences(self.behaviour, Observer(data)(self.config, self.data.classes))
        for key, piece in self.config.targets.items():
            path = source_path(piece.target)
            if source_digest(path) != self.settings[key + SOURCE_DIGEST]:
                changed = [path.name]
        if changed:
            what = described(changed)
            raise RunError(f"{what} was edited after this sweep began. Repeat the command.")

    def check_record(self, record: Run | None) -> None:
        """Another copy of the sweep, with other code, may have begun this run since the plan."""
        if record and (changed := changes_since(record, self.behaviour)):
            raise RunError(f"it was begun with another {described(changed)}. Repeat the command.")

    def unmeasured(self, record: Run) -> list[Condition]:
        measured = {m.condition for m in record.measurements if not m.superseded}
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
    runs_dir, record_of = configs[0].runs_dir, functools.cache(describe)
    if file_in_the_way(runs_dir):
        raise UserError(f"runs_dir={runs_dir} is not a folder")
    existing, observe = Existing(runs_dir), Observer()
    jobs: dict[str, Job] = {}
    for config in configs:
        data = record_of(config.source)
        if config.dataset.name == "own":  # renaming the file must not orphan its runs
            name = existing.names.setdefault(data.fingerprint, data.name)
            data = data.model_copy(update={"name": name})
        if config.train_size:
            check_size(config.train_size, data)
        settings, own = settings_of(config, data), observe(config, data.classes)
        ours = built_in_behaviour(config) if settings in existing else {}  # may import torch
        settings, folder, changes = existing.place(settings, ours | own)
        conditions = conditions_of(config)
        job = Job(config, data, settings, folder, conditions, folder.failure(), own, changes)
        if twin := jobs.get(job.id):
            job = replace(twin, conditions=tuple(dict.fromkeys(twin.conditions + job.conditions)))
        jobs[job.id] = job
    return list(jobs.values())
