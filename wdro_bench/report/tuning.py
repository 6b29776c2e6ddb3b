"""Choosing among a method's variants on validation accuracy, and the test result of that choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wdro_bench.errors import UserError
from wdro_bench.records import SALT_PEPPER, Condition
from wdro_bench.report.accuracy_tables import sample_cell
from wdro_bench.report.contests import Sample, Scores, is_clean
from wdro_bench.report.study import Method, Setup, Study, base_name, group, protocol_note
from wdro_bench.report.table import NOTHING, Cell, Column, Table, Value
from wdro_bench.report.versions import is_version_key
from wdro_bench.report.wording import level_title, listing


class Candidate(NamedTuple):
    method: Method
    clean: Sample
    noisy: Sample


@dataclass(frozen=True)
class Choice:
    setup: Setup
    condition: Condition
    candidates: list[Candidate]
    """On the validation set."""

    @property
    def chosen(self) -> Candidate:
        """Of equals, the first, which has the smallest value."""
        return max(self.candidates, key=lambda c: (not c.noisy.diverged, c.noisy.summary.mean))


def _family(method: Method) -> tuple[Value, ...]:
    """Variants compete if they share a name and the version of the user's code."""
    versions = (value for key, value in method.settings.items() if is_version_key(key))
    return base_name(method.settings["method"]), *versions


def make_choices(study: Study, level: float | None) -> list[Choice]:
    """One for each setup with a validation set, and each method name in it."""
    validation = Scores(study, "validation")
    contests = validation.accuracy
    clean = {contest.setup: contest for contest in contests if is_clean(contest)}
    wanted = (validation.noise or 0) if level is None else level
    choices = [
        Choice(
            contest.setup,
            contest.condition,
            [Candidate(m, clean[contest.setup].samples[m], contest.samples[m]) for m in variants],
        )
        for contest in contests
        if contest.condition.level == wanted
        for variants in group(contest.samples, _family).values()
    ]
    if level is not None and not choices:
        levels = listing(f"{contest.condition.level:g}" for contest in contests)
        found = f"They have {levels}." if levels else "Train with validation_size."
        raise UserError(f"no run has validation accuracy at noise {level:g}. {found}")
    return choices


def tuning_table(scores: Scores, choices: Sequence[Choice]) -> Table:
    on_test = {(c.setup, c.condition): c.samples for c in scores.accuracy}
    rows: list[list[Cell | str]] = []
    records: list[dict[str, Value]] = []
    for choice in choices:
        noisy = choice.condition.model_copy(update={"split": "test"})
        for candidate in choice.candidates:
            chosen, seeds = candidate is choice.chosen, candidate.noisy.summary.n
            tests = [on_test.get((choice.setup, c), {}) for c in (Condition(level=0), noisy)]
            shown = [found.get(candidate.method) if chosen else None for found in tests]
            samples = [candidate.clean, candidate.noisy, *shown]
            cells = [sample_cell(sample, seeds) if sample else NOTHING for sample in samples]
            title = Cell(candidate.method.title, chosen)
            rows.append([*choice.setup.labels, title, str(seeds), *cells])
            names = "validation_clean", "validation_noisy", "test_clean", "test_noisy"
            records.append(
                {**choice.setup.fields, **candidate.method.fields, "noise": noisy.level}
                | {"noise_seed": noisy.noise_seed, "seeds": seeds, "chosen": chosen}
                | {n: s.summary.mean if s else None for n, s in zip(names, samples, strict=True)}
            )
    level = level_title(SALT_PEPPER, choices[0].condition.level)
    numbers = [Column(t, group=part) for part in ("Validation", "Test") for t in ("Clean", level)]
    return Table(
        "tuning",
        "Tuning on the validation set: accuracy (%)",
        [
            *scores.study.label_columns,
            Column("Method", "label"),
            Column("Seeds", "label"),
            *numbers,
        ],
        rows,
        f"Bold: each method's variant with the highest mean validation accuracy ({level.lower()}). "
        "Validation images have noise of their own, and the test set plays no part in the choice. "
        + protocol_note(run for choice in choices for run in choice.setup.all_runs),
        records,
    )
