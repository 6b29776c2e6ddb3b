"""Tests a run's network under a condition."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wdro_bench.config.schema import RunConfig
from wdro_bench.data import Dataset
from wdro_bench.data.cifar.corrupted import load_corrupted
from wdro_bench.data.noise import CORRUPTIONS, corrupt
from wdro_bench.evaluation.attacks import ATTACKS, make_attack
from wdro_bench.evaluation.evaluator import Evaluator, Scores
from wdro_bench.evaluation.worst_case import worst_shift
from wdro_bench.records import REVISIONS, SEARCHES, Condition, Measurement
from wdro_bench.seeds import seeded, stream


class Outcome(NamedTuple):
    scores: Scores
    predicted_loss: float | None = None

    def measurement(self, condition: Condition) -> Measurement:
        return Measurement(
            condition=condition,
            accuracy=self.scores.accuracy,
            loss=float(self.scores.losses.mean(dtype=np.float64)),
            predicted_loss=self.predicted_loss,
            revision=REVISIONS.get(condition.shift, 1),
        )


def with_measurement(earlier: Sequence[Measurement], new: Measurement) -> list[Measurement]:
    """An attack that was found at one size also counts at every larger one."""
    every = [*(m for m in earlier if m.condition != new.condition), new]

    def worst(one: Measurement) -> Measurement:
        if one.condition.shift not in SEARCHES or one.superseded:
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


def measure(
    evaluator: Evaluator, data: Dataset, condition: Condition, config: RunConfig
) -> Outcome:
    with seeded(config.seed, "measure"):  # for a model that is random when it is tested
        return _measure(evaluator, data, condition, config)


def _measure(
    evaluator: Evaluator, data: Dataset, condition: Condition, config: RunConfig
) -> Outcome:
    shift, level = condition.shift, condition.level
    seed = config.seed if condition.noise_seed is None else condition.noise_seed
    images, labels, purpose = data.test_images, data.test_labels, ""
    if condition.split == "validation":
        _, held_out = config.split(data)
        images, labels = data.train_images[held_out], data.train_labels[held_out]
        purpose = " validation"
    if not level:
        return Outcome(evaluator.scores(images, labels))
    if shift in ATTACKS:
        attack = make_attack(shift, level, stream(seed, shift, level))
        return Outcome(evaluator.scores(images, labels, attack=attack))
    if shift == "worst_case":
        return Outcome(*worst_shift(evaluator, images, labels, level))
    if shift in CORRUPTIONS:
        images = corrupt(images, shift, level, seed, purpose)
    else:
        images = load_corrupted(config.source, shift.partition(".")[2], int(level), labels)
    return Outcome(evaluator.scores(images, labels))
