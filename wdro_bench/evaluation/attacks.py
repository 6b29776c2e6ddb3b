"""FGSM and PGD. Sizes are in the usual units, where a pixel spans 0 to 1."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from wdro_bench.evaluation.evaluator import Attack
from wdro_bench.objective.ascent import climb, log_odds, loss_gradient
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

    def visit(model: nn.Module, images: Tensor, labels: Tensor) -> Iterator[Tensor]:
        """The logits at each point on the way, from the image itself on."""
        moved = images
        if steps > 1:
            yield model(images)
            jitter = torch.from_numpy(rng.uniform(-radius, radius, images.shape)).to(images)
            moved = (images + project(jitter, radius, norm)).clamp(-1, 1)
        for _ in range(steps):
            gradient, logits = loss_gradient(model, moved, labels, log_odds)
            yield logits
            moved = climb(images, moved, gradient, radius, norm, steps).clamp(-1, 1)
        yield model(moved)

    def attack(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        visited = torch.stack(list(visit(model, images, labels)))
        odds = torch.stack([log_odds(logits, labels) for logits in visited])
        wrong = visited.argmax(2) != labels
        # A step can overshoot. The worst point is a misclassified one, where there is any.
        worst = odds.masked_fill(wrong.any(0) & ~wrong, -math.inf).argmax(0)
        return visited[worst, torch.arange(len(labels), device=labels.device)]

    return attack
