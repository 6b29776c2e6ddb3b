"""Test loss under the worst shift found within each Wasserstein radius, beside eq. (7)."""

from collections.abc import Iterator
from typing import NamedTuple

from wdro_bench.records import CLEAN
from wdro_bench.report.analysis.grouping import Setup, Variant
from wdro_bench.report.analysis.loading import SUPERSEDED
from wdro_bench.report.analysis.stats import Summary, summarise
from wdro_bench.report.analysis.study import Study

CAVEAT = (
    "Order 2 and the ℓ2 norm, on inputs from −1 to 1. The loss found by gradient ascent is a lower "
    "bound on the true worst case; eq. (7) is a first-order estimate, and no bound."
)


class WorstLoss(NamedTuple):
    setup: Setup
    variant: Variant
    radius: float
    clean: Summary
    found: Summary
    predicted: Summary


def worst_losses(study: Study) -> Iterator[WorstLoss]:
    shift = "worst_case" if "worst_case" in study.shifts else "worst_case" + SUPERSEDED
    for s in (sample for sample in study.accuracy if sample.condition.shift == shift):
        losses = [
            (run.measurements[CLEAN].loss, shifted.loss, shifted.predicted_loss)
            for run in s.values
            if (shifted := run.measurements[s.condition]).predicted_loss is not None
        ]
        if losses:
            yield WorstLoss(s.setup, s.variant, s.level, *map(summarise, zip(*losses, strict=True)))
