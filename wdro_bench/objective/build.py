"""The objective that a method's config describes."""

from typing import Any

from wdro_bench import objective
from wdro_bench.config.method import PIECES, Method
from wdro_bench.config.targets import Target
from wdro_bench.errors import UserError

BASES = {"penalty": objective.Penalty, "perturbation": objective.Perturbation}


def build_objective(method: Method, classes: int) -> objective.Objective:
    pieces = {role: build_piece(method, role) for role in PIECES}
    built = objective.Objective(classes, smoothing=method.smoothing, **pieces)
    if trainable := [name for name, weight in built.named_parameters() if weight.requires_grad]:
        raise UserError(f"method.{trainable[0]} would never be trained. Make it a buffer.")
    return built


def build_piece(method: Method, role: str) -> Any:
    chosen = getattr(method, role)
    if isinstance(chosen, str):
        kind, keys = PIECES[role][chosen]
        return getattr(objective, kind)(*(getattr(method, key) for key in keys))
    if isinstance(chosen, Target) and not isinstance(chosen := chosen.build(), BASES[role]):
        raise UserError(f"method.{role} must be a wdro_bench.objective.{BASES[role].__name__}")
    return chosen
