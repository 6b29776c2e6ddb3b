"""Gives runs in format 1 the behaviour of the user's code, so that later edits show."""

import contextlib
import hashlib
from collections.abc import Sequence

from wdro_bench.config.targets import Target
from wdro_bench.data import load
from wdro_bench.errors import ChangedModelError, RunError
from wdro_bench.records import Behaviour, Run
from wdro_bench.runs.behaviour import MENDED, WRONGLY
from wdro_bench.runs.existing import same_but_for
from wdro_bench.runs.folder import RunFolder, find_runs
from wdro_bench.runs.job import Job
from wdro_bench.runs.locks import try_lock

UNLIKE = "unlike "
"""Begins what we know of a model that did not repeat its stored test: which behaviour it lacks."""


def adopt(jobs: Sequence[Job]) -> bool:
    """For all that these jobs would skip, resume or be averaged with. False if there are none."""
    cells = {same_but_for(job.settings, "seed"): job for job in jobs if job.own_behaviour}
    adopted = False
    for folder in find_runs(jobs[0].config.runs_dir) if cells else []:
        # Damage is for the run's own job to report, and someone else's runs can only be read.
        with contextlib.suppress(RunError, OSError):
            record = folder.read()
            job = record and cells.get(same_but_for(record.settings, "seed"))
            if record and job and _is_open(record, job) and (lock := try_lock(folder)):
                try:
                    if record == folder.read():
                        behaviour = _behaviour(folder, record, job)
                        folder.write(record.model_copy(update={"behaviour": behaviour}))
                        adopted = True
                finally:
                    lock.release()
    return adopted


def _unlike(job: Job) -> str:
    return UNLIKE + hashlib.sha256(repr(job.own_behaviour).encode()).hexdigest()[:12]


def _is_open(record: Run, job: Job) -> bool:
    """Also where it failed the test against other code, which the user may since have restored."""
    failed = {v for v in record.behaviour.values() if isinstance(v, str) and v.startswith(UNLIKE)}
    return record.format == 1 and (not record.behaviour or bool(failed - {_unlike(job)}))


def _behaviour(folder: RunFolder, record: Run, job: Job) -> Behaviour:
    from wdro_bench.runs.finished import evaluated_model  # imports torch

    own = {k: WRONGLY if k.startswith(MENDED) else v for k, v in (job.own_behaviour or {}).items()}
    if isinstance(job.config.model, Target) and record.clean and folder.checkpoint.exists():
        try:
            config = job.config.model_copy(update={"seed": record.settings["seed"]})
            evaluated_model(folder, record, config, data=load(config.source))
        except ChangedModelError:
            return {k: _unlike(job) if k.startswith("model ") else v for k, v in own.items()}
    return own
