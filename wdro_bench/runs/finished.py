"""Using a finished run again: its network, and more tests of it."""

import os

import torch
from torch import nn

from wdro_bench.config.schema import RunConfig
from wdro_bench.config.targets import Target
from wdro_bench.data import Dataset, load
from wdro_bench.errors import ChangedModelError, RunError, UserError
from wdro_bench.evaluation.conditions import measure
from wdro_bench.evaluation.evaluator import Evaluator
from wdro_bench.files import user_path
from wdro_bench.models.wrappers import FromUnitRange, as_tested
from wdro_bench.records import CLEAN, Result, Run
from wdro_bench.runs.checkpoint import is_checkpoint_of, load_checkpoint
from wdro_bench.runs.folder import RunFolder, find_runs
from wdro_bench.runs.network import fixed_outputs, frozen_weights, rebuilt
from wdro_bench.runs.stored import stored_config

CPU = torch.device("cpu")
ROUNDING = 2e-3
"""How far float32 on another device may move a network's logits or loss."""


def evaluated_model(
    folder: RunFolder,
    record: Run,
    config: RunConfig,
    device: torch.device = CPU,
    data: Dataset | None = None,
) -> nn.Module:
    """The very network that `record` describes, or a RunError."""
    saved = load_checkpoint(folder, record.id)
    if not is_checkpoint_of(saved, record):
        raise RunError(
            f"{folder.checkpoint} (step {saved['step']}) is not the one that the result beside it "
            "was measured on. Copy the run's folder again, or delete result.json and repeat the "
            "run's command."
        )

    def build() -> nn.Module:
        return rebuilt(config, record.data.classes, saved, "average", device)

    def computes_as_it_did(network: nn.Module) -> bool:
        if (outputs := saved.get("outputs")) is not None:
            shape = *saved["image_size"], saved["channels"]
            now = fixed_outputs(network, shape)
            excess = (now - outputs).norm() - ROUNDING * outputs.norm()
            # A model that is random when it is tested draws other numbers on another device.
            return not (excess > 0 and excess > 5 * (now - fixed_outputs(network, shape, 1)).norm())
        if not (own and record.clean and (data or frozen_weights(network))):
            return True
        # Format 1 has neither outputs nor frozen weights, so its test is repeated.
        tested = Evaluator(as_tested(network, config.method), device)
        again = measure(tested, data or load(config.source), CLEAN, config).measurement(CLEAN)
        return abs(again.loss - record.clean.loss) <= ROUNDING * (record.clean.loss + ROUNDING)

    own, network = isinstance(config.model, Target), build()
    if not computes_as_it_did(network):
        raise ChangedModelError(
            f"{config.model.name} no longer gives the outputs that it gave in {folder.path}. A "
            "file or library that it uses has changed since: restore that."
        )
    return as_tested(build() if own else network, config.method)  # running may have changed it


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
    return nn.Sequential(FromUnitRange(), evaluated_model(folders[0], record, config)).eval()
