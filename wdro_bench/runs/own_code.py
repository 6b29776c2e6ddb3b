"""Tries the user's model, penalty and perturbation on two images, before any run starts."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wdro_bench.config.schema import RunConfig
from wdro_bench.config.targets import Target
from wdro_bench.data import Dataset
from wdro_bench.data.augment import to_input
from wdro_bench.errors import UserError
from wdro_bench.models.build import build_model
from wdro_bench.objective import Penalty, Perturbation
from wdro_bench.objective.build import build_objective


def check_own_code(config: RunConfig, data: Dataset) -> None:
    classes, method = data.record.classes, config.method
    images = to_input(torch.from_numpy(data.train_images[:2])).contiguous()
    targets = F.one_hot(torch.from_numpy(data.train_labels[:2]), classes).float()
    objective = build_objective(method, classes)
    model = build_model(config.model, classes, images.shape[1], config.seed).eval()
    if isinstance(config.model, Target):
        with _blaming("model", config.model, images):
            _check_model(model, images, classes)
    if isinstance(method.penalty, Target) and objective.penalty is not None:
        with _blaming("penalty", method.penalty, images):
            _check_penalty(objective.penalty, images)
    if isinstance(method.perturbation, Target) and objective.perturbation is not None:
        with _blaming("perturbation", method.perturbation, images):
            _check_perturbation(objective.perturbation, model, images, targets)


@contextlib.contextmanager
def _blaming(role: str, target: Target, images: Tensor) -> Iterator[None]:
    who = f"{role} {target.target}, given images of shape {list(images.shape)},"
    try:
        yield
    except UserError as error:
        raise UserError(f"{who} {error}") from error
    except Exception as error:  # the user's code can raise anything
        hint = " It runs without gradients: use torch.enable_grad()."
        hint *= role == "perturbation" and "require grad" in str(error)
        raise UserError(f"{who} raised {type(error).__name__}: {error}{hint}") from error


def _form(value: object) -> str:
    if isinstance(value, tuple | list):
        return " and ".join(map(_form, value))
    return f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def _check_model(model: nn.Module, images: Tensor, classes: int) -> None:
    logits = model(images)
    if _form(logits) != f"shape {[len(images), classes]}":
        raise UserError(f"gave {_form(logits)}, not logits of shape {[len(images), classes]}")
    if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < 1e-5:
        raise UserError("gave probabilities, not logits. Leave out the final softmax")


def _check_penalty(penalty: Penalty, images: Tensor) -> None:
    gradient = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    value = penalty(gradient.requires_grad_())
    if not isinstance(value, Tensor) or value.dim():
        raise UserError(f"gave {_form(value)}, not a tensor of shape [] for the whole batch")
    if not value.requires_grad:
        raise UserError("gave a value that is detached from the gradient, and would train nothing")


@torch.no_grad()
def _check_perturbation(
    perturbation: Perturbation, model: nn.Module, images: Tensor, targets: Tensor
) -> None:
    draws = perturbation.draw(np.random.default_rng(0), images.shape)
    wanted = _form((images, targets))
    found = _form(perturbation(model, images, targets, torch.from_numpy(np.array(draws, "f"))))
    if found != wanted:
        raise UserError(f"gave {found}, not images and class probabilities of {wanted}")
