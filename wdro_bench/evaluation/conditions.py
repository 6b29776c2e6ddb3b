"""Tests a network under a run's test conditions."""

from collections.abc import Iterable

import numpy as np

from wdro_bench.data import Dataset
from wdro_bench.data.noise import salt_and_pepper
from wdro_bench.evaluation.evaluator import Evaluator, Scores
from wdro_bench.runs.records import Condition, Measurement


def score(evaluator: Evaluator, data: Dataset, condition: Condition, seed: int) -> Scores:
    images = data.test_images
    if condition.level:
        noise_seed = seed if condition.noise_seed is None else condition.noise_seed
        images = salt_and_pepper(images, condition.level, noise_seed)
    return evaluator.scores(images, data.test_labels)


def measurements(scored: Iterable[tuple[Condition, Scores]]) -> list[Measurement]:
    return [
        Measurement(
            condition=condition,
            accuracy=scores.accuracy,
            loss=float(scores.losses.mean(dtype=np.float64)),
        )
        for condition, scores in scored
    ]
