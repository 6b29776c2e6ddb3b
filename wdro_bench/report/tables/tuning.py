"""Each variant's validation accuracy, and the test accuracy of the chosen ones."""

from collections.abc import Sequence

from wdro_bench.records import CLEAN, SALT_PEPPER, level_title
from wdro_bench.report.analysis.notes import protocol_note
from wdro_bench.report.analysis.study import Study
from wdro_bench.report.analysis.tuning import Tuning
from wdro_bench.report.formats.table import Cell, Column, CsvRow, Row, Table
from wdro_bench.report.tables.accuracy import sample_cell

FIELDS = "validation_clean", "validation_noisy", "test_clean", "test_noisy"


def tuning_table(study: Study, tunings: Sequence[Tuning]) -> Table:
    on_test = {(s.setup, s.variant, s.condition): s for s in study.accuracy}
    rows, records = list[Row](), list[CsvRow]()
    for candidates, best in tunings:
        setup, condition = best.setup, best.condition.model_copy(update={"split": "test"})
        tests = [on_test.get((setup, best.variant, c)) for c in (CLEAN, condition)]
        for clean, noisy in candidates:
            chosen, seeds = noisy is best, noisy.summary.n
            samples = [clean, noisy, *(test if chosen else None for test in tests)]
            cells = (sample_cell(sample, seeds) for sample in samples)
            rows.append([*setup.labels, Cell(noisy.variant.title, chosen), str(seeds), *cells])
            records.append(
                {**setup.fields, **noisy.variant.fields, "noise": condition.level}
                | {"noise_seed": condition.noise_seed, "seeds": seeds, "chosen": chosen}
                | {n: s.summary.mean if s else None for n, s in zip(FIELDS, samples, strict=True)}
            )
    level = level_title(SALT_PEPPER, tunings[0].chosen.level)
    numbers = [Column(t, group=part) for part in ("Validation", "Test") for t in ("Clean", level)]
    return Table(
        "tuning",
        "Tuning on the validation set: accuracy (%)",
        [*study.label_columns("Method", "Seeds"), *numbers],
        rows,
        f"Bold: each method's variant with the highest mean validation accuracy ({level.lower()}). "
        "Validation images have noise of their own, and the test set plays no part in the choice. "
        + protocol_note(run for tuning in tunings for run in tuning.chosen.setup.all_runs),
        records,
    )
