"""Penalties and perturbations for any `nn.Module`. See `docs/objectives.md`."""

from wdro_bench.objective.loss import Loss, Objective
from wdro_bench.objective.penalties import Penalty, SquaredGradient, Wasserstein
from wdro_bench.objective.perturbations import (
    Adversarial,
    Masking,
    Mixup,
    Perturbation,
    RobustSurrogate,
    SaltPepper,
    VirtualAdversarial,
)

__all__ = [
    "Adversarial",
    "Loss",
    "Masking",
    "Mixup",
    "Objective",
    "Penalty",
    "Perturbation",
    "RobustSurrogate",
    "SaltPepper",
    "SquaredGradient",
    "VirtualAdversarial",
    "Wasserstein",
]
