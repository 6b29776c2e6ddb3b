"""Finds the mistakes that only show once the data is loaded or torch is imported."""

from collections.abc import Sequence

from wdro_bench.config.schema import RunConfig
from wdro_bench.config.shifts import CORRUPTED
from wdro_bench.config.targets import Target
from wdro_bench.data import Dataset, load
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
            _check_own_code(config, data)


def _check_own_code(config: RunConfig, data: Dataset) -> None:
    import torch

    from wdro_bench.data.augment import to_input
    from wdro_bench.models.build import build_model
    from wdro_bench.objective.build import build_objective

    classes, images = data.record.classes, to_input(torch.from_numpy(data.train_images[:2]))
    build_objective(config.method, classes)
    if isinstance(config.model, Target):
        model = build_model(config.model, classes, images.shape[1], config.seed)
        problem = f"model {config.model.target}, given images of shape {list(images.shape)},"
        try:
            shape = list(model.eval()(images.contiguous()).shape)
        except Exception as error:  # the user's code can raise anything
            raise UserError(f"{problem} raised {type(error).__name__}: {error}") from error
        if shape != [2, classes]:
            raise UserError(f"{problem} gave shape {shape}, not logits of shape [2, {classes}]")
