"""Finds the mistakes that only show once the data is loaded or torch is imported."""

from collections.abc import Sequence

from wdro_bench.config.shifts import CORRUPTED
from wdro_bench.data import load
from wdro_bench.data.corruptions import load_corrupted
from wdro_bench.errors import UserError, require
from wdro_bench.runs.plan import Job


def check_jobs(jobs: Sequence[Job]) -> None:
    """Downloads what is missing. Raises a UserError, so that a sweep stops before it trains."""
    if any(job.config.tensorboard for job in jobs):
        require("tensorboard", "tensorboard")
    for source in dict.fromkeys(job.config.source for job in jobs):
        data = load(source)
        mine = [job for job in jobs if job.config.source == source]
        configs = [job.config for job in mine]
        if any(job.data.fingerprint != data.record.fingerprint for job in mine):
            raise UserError(f"the {data.record.name} data here is not what these runs trained on")
        for config in {(c.train_size, c.validation_size): c for c in configs}.values():
            config.split(data)
        for shift in {c.shift for job in mine for c in job.conditions}:
            if shift.startswith(CORRUPTED):
                load_corrupted(source, shift.partition(".")[2], 1, data.test_labels)
        own = {repr((c.model, c.method)): c for c in configs if c.has_own_code}
        for config in own.values():
            from wdro_bench.runs.own_code import check_own_code  # imports torch

            check_own_code(config, data)
