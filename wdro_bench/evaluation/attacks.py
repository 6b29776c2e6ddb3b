"""FGSM and PGD. Sizes are in the usual units, where a pixel spans 0 to 1."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from wdro_bench.evaluation.evaluator import Attack
from wdro_bench.objective.ascent import ascend
from wdro_bench.objective.norms import project

PGD_STEPS = 20
ATTACKS = {
    "fgsm_linf": (math.inf, 1),
    "fgsm_l2": (2, 1),
    "pgd_linf": (math.inf, PGD_STEPS),
    "pgd_l2": (2, PGD_STEPS),
}


def make_attack(name: str, size: float, rng: np.random.Generator) -> Attack:
    norm, steps = ATTACKS[name]
    radius = 2 * size  # the network's input spans −1 to 1

    def attack(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        start = None
        if steps > 1:
            jitter = torch.from_numpy(rng.uniform(-radius, radius, images.shape)).to(images)
            start = (images + project(jitter, radius, norm)).clamp(-1, 1)
        return ascend(
            model, images, labels, size=radius, norm=norm, steps=steps, start=start, bounds=(-1, 1)
        )

    return attack
