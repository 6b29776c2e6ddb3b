"""Test loss under the worst shift found within each Wasserstein radius, beside eq. (7)."""

from collections.abc import Sequence
from typing import NamedTuple

from wdro_bench.records import CLEAN
from wdro_bench.report.contests import Scores
from wdro_bench.report.results import SUPERSEDED
from wdro_bench.report.stats import Summary, summarise
from wdro_bench.report.study import Method, Setup, protocol_note
from wdro_bench.report.table import Column, Table
from wdro_bench.report.wording import precise_mean_and_sd

CAVEAT = (
    "Order 2 and the ℓ2 norm, on inputs from −1 to 1. The loss found by gradient ascent is a lower "
    "bound on the true worst case; eq. (7) is a first-order estimate, and no bound."
)


class Rise(NamedTuple):
    setup: Setup
    method: Method
    radius: float
    clean: Summary
    found: Summary
    predicted: Summary


def rises(scores: Scores) -> list[Rise]:
    shifts = {contest.condition.shift for contest in scores.accuracy}
    shown = "worst_case" if "worst_case" in shifts else "worst_case" + SUPERSEDED
    return [
        Rise(
            contest.setup,
            method,
            contest.condition.level,
            *map(summarise, zip(*losses, strict=True)),
        )
        for contest in scores.accuracy
        if contest.condition.shift == shown
        for method, sample in contest.samples.items()
        if (
            losses := [
                (run.measurements[CLEAN].loss, shifted.loss, shifted.predicted_loss)
                for run in sample.values
                if (shifted := run.measurements[contest.condition]).predicted_loss is not None
            ]
        )
    ]


def worst_case_table(scores: Scores, found: Sequence[Rise]) -> Table:
    study = scores.study
    found = sorted(
        found, key=lambda r: (study.setups.index(r.setup), study.methods.index(r.method))
    )
    labels = [Column(title, "label") for title in ("Method", "Seeds", "Radius")]
    return Table(
        "worst_case",
        "Test loss under the worst shift found within a Wasserstein radius",
        [*study.label_columns, *labels, *map(Column, ("Unshifted", "Worst found", "Eq. (7)"))],
        [
            [
                *(*r.setup.labels, r.method.title, str(r.found.n), f"{r.radius:g}"),
                *map(precise_mean_and_sd, (r.clean, r.found, r.predicted)),
            ]
            for r in found
        ],
        f"{CAVEAT} {protocol_note(run for r in found for run in r.setup.runs[r.method])}",
        [
            {**r.setup.fields, **r.method.fields, "seeds": r.found.n, "radius": r.radius}
            | {"loss": r.clean.mean, "worst_found": r.found.mean, "predicted": r.predicted.mean}
            for r in found
        ],
    )
