"""Using a finished run again: its network, and more tests of it."""

from collections.abc import Sequence

import torch
from torch import nn

from wdro_bench.config.schema import RunConfig
from wdro_bench.data import Dataset
from wdro_bench.evaluation.conditions import measurements, score
from wdro_bench.evaluation.evaluator import Evaluator
from wdro_bench.models.build import build_model
from wdro_bench.runs.checkpoint import load_checkpoint
from wdro_bench.runs.folder import RunFolder
from wdro_bench.runs.records import Condition, Run
from wdro_bench.runs.signals import Stop


def evaluated_model(folder: RunFolder, record: Run, config: RunConfig) -> nn.Module:
    """The averaged weights with the running statistics, on inputs from −1 to 1."""
    saved = load_checkpoint(folder, record.id)
    model = build_model(config.model, record.data.classes, saved["channels"], config.seed)
    model.load_state_dict(saved["average"] | saved["buffers"], strict=False)
    return model.eval()


def measure_more(
    folder: RunFolder,
    record: Run,
    config: RunConfig,
    data: Dataset,
    conditions: Sequence[Condition],
    device: torch.device,
    stop: Stop,
) -> None:
    """Add measurements to the result, one at a time so that a stop loses none. Hold its lock."""
    evaluator = Evaluator(evaluated_model(folder, record, config), device)
    for condition in conditions:
        with stop.at_once():
            scores = score(evaluator, data, condition, config.seed)
        more = record.measurements + measurements([(condition, scores)])
        record = record.model_copy(update={"measurements": more})
        folder.write(record)
