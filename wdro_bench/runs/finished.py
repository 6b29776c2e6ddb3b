"""Using a finished run again: its network, and more tests of it."""

import os

import torch
from torch import nn

from wdro_bench.config.schema import RunConfig
from wdro_bench.data import Dataset
from wdro_bench.errors import UserError
from wdro_bench.evaluation.conditions import measure
from wdro_bench.evaluation.evaluator import Evaluator
from wdro_bench.files import user_path
from wdro_bench.models.build import build_model
from wdro_bench.models.wrappers import FromUnitRange, as_tested
from wdro_bench.records import Result, Run
from wdro_bench.runs.checkpoint import load_checkpoint
from wdro_bench.runs.folder import RunFolder, find_runs
from wdro_bench.runs.plan import Job
from wdro_bench.runs.signals import Stop
from wdro_bench.runs.stored import stored_config


def _evaluated_model(folder: RunFolder, record: Run, config: RunConfig) -> nn.Module:
    saved = load_checkpoint(folder, record.id)
    model = build_model(config.model, record.data.classes, saved["channels"], config.seed)
    model.load_state_dict(saved["average"] | saved["buffers"], strict=False)
    return as_tested(model, config.method)


def load_model(run: str | os.PathLike[str], *, trust: bool = False) -> nn.Module:
    """A finished run's evaluated network, on the CPU, for N×C×H×W images from 0 to 1.

    A model of your own is rebuilt by calling its `_target_`, which needs `trust=True`.
    """
    folders = find_runs(user_path(run))
    if len(folders) != 1:
        raise UserError(f"{run} holds {len(folders)} runs. Name the folder of one.")
    if not isinstance(record := folders[0].read(), Result):
        raise UserError(f"{run} has not finished. Repeat its command to resume it.")
    config = stored_config(record, {}, trusted=trust)
    return nn.Sequential(FromUnitRange(), _evaluated_model(folders[0], record, config)).eval()


def measure_more(job: Job, record: Run, data: Dataset, device: torch.device, stop: Stop) -> None:
    """Add the job's conditions to its result, one at a time so that a stop loses none."""
    evaluator = Evaluator(_evaluated_model(job.folder, record, job.config), device)
    for condition in job.unmeasured(record):
        with stop.at_once():
            measured = measure(evaluator, data, condition, job.config).measurement(condition)
        record = record.model_copy(update={"measurements": [*record.measurements, measured]})
        job.folder.write(record)
