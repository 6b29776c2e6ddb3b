"""Tests a run's network under a condition."""

from collections.abc import Sequence

from wdro_bench.config.registry import built_ins
from wdro_bench.config.schema import RunConfig
from wdro_bench.data import Dataset
from wdro_bench.data.cifar.corrupted import CORRUPTED, load_corrupted
from wdro_bench.data.subsets import split_of
from wdro_bench.evaluation.evaluator import Evaluator, Scores
from wdro_bench.evaluation.noise import corrupt
from wdro_bench.records import Condition, Measurement
from wdro_bench.seeds import seeded, stream


def with_measurement(earlier: Sequence[Measurement], new: Measurement) -> list[Measurement]:
    """An attack that was found at one size also counts at every larger one."""
    every = [*(m for m in earlier if m.condition != new.condition), new]

    def worst(one: Measurement) -> Measurement:
        if not one.condition.is_search or one.superseded:
            return one
        within = [
            other
            for other in every
            if not other.superseded
            and other.condition.level <= one.condition.level
            and other.condition.model_copy(update={"level": one.condition.level}) == one.condition
        ]
        found = {"accuracy": min(m.accuracy for m in within), "loss": max(m.loss for m in within)}
        return one.model_copy(update=found)

    return list(map(worst, every))


def measure(evaluator: Evaluator, data: Dataset, condition: Condition, config: RunConfig) -> Scores:
    shift, level = condition.shift, condition.level
    seed = config.seed if condition.noise_seed is None else condition.noise_seed
    images, labels, purpose = data.test_images, data.test_labels, ""
    if condition.split == "validation":
        _, held_out = split_of(config, data)
        images, labels = data.train_images[held_out], data.train_labels[held_out]
        purpose = " validation"
    with seeded(config.seed, "measure"):  # for a model that is random when it is tested
        if condition.is_search:
            rng, search = stream(seed, shift + purpose, level), built_ins("shift")[shift]
            return search.call(
                evaluator=evaluator, images=images, labels=labels, level=level, rng=rng
            )
        if shift.startswith(f"{CORRUPTED}."):
            images = load_corrupted(config.source, shift.partition(".")[2], int(level), labels)
        elif level:
            images = corrupt(images, shift, level, seed, purpose)
        return evaluator.scores(images, labels)
