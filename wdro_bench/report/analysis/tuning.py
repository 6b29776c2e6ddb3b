"""Choosing among a method's variants on validation accuracy."""

from typing import NamedTuple

from wdro_bench.errors import UserError
from wdro_bench.report.analysis.grouping import group, is_version_key
from wdro_bench.report.analysis.samples import Sample, collect
from wdro_bench.report.analysis.study import Study, main_noise
from wdro_bench.report.analysis.wording import listing


class Tuning(NamedTuple):
    """The variants of one method in one setup."""

    candidates: list[tuple[Sample, Sample]]
    """Each variant's clean and noisy validation accuracy."""
    chosen: Sample


def tune(study: Study, level: float | None) -> list[Tuning]:
    """One for each setup with a validation set, and each method in it."""
    samples = list(collect(study.setups, "accuracy", "validation"))
    clean = {(s.setup, s.variant): s for s in samples if not s.level}
    wanted = (main_noise(samples) or 0) if level is None else level
    methods = group((s for s in samples if s.level == wanted), _method).values()
    if level is not None and not methods:
        levels = listing(f"{s.level:g}" for s in samples)
        found = f"They have {levels}." if levels else "Train with validation_size."
        raise UserError(f"no run has validation accuracy at noise {level:g}. {found}")
    return [
        Tuning(
            [(clean[s.setup, s.variant], s) for s in noisy],
            # Of equals, the first, which has the smallest value.
            max(noisy, key=lambda s: (not s.diverged, s.summary.mean)),
        )
        for noisy in methods
    ]


def _method(sample: Sample) -> tuple[object, ...]:
    """Variants compete if they share a name and the version of the user's code."""
    versions = (value for key, value in sample.variant.settings.items() if is_version_key(key))
    return sample.setup, sample.condition, sample.variant.name, *versions
