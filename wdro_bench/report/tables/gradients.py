"""The quartiles of the input-gradient norm at the end of training, by method."""

import numpy as np

from wdro_bench.report.analysis.gradients import QUARTILES, gradients_in
from wdro_bench.report.analysis.grouping import Setup
from wdro_bench.report.analysis.notes import protocol_note
from wdro_bench.report.analysis.stats import paired, summarise
from wdro_bench.report.analysis.traces import MEASURES
from wdro_bench.report.analysis.wording import difference_fields, fixed, precise_mean_and_sd
from wdro_bench.report.formats.table import NOTHING, Column, CsvRow, Row, Table, label_columns


def gradient_table(setup: Setup) -> Table:
    rows, records, meanings = list[Row](), list[CsvRow](), {}
    for measure, meaning in MEASURES.items():
        first: dict[int, float] = {}
        for variant, by_seed in gradients_in(setup, measure).items():
            meanings[measure] = f"{measure.capitalize()}: {meaning}."
            found = {
                name: {seed: float(np.percentile(g.final_norms, q)) for seed, g in by_seed.items()}
                for name, q in QUARTILES.items()
            }
            summaries = {name: summarise(values.values()) for name, values in found.items()}
            gap = paired(found["median"], first)
            estimate, interval = (gap.estimate, gap.interval(0.95)) if gap else (None, None)
            first = first or found["median"]
            bounds = " to ".join(fixed(x, ".2g") for x in interval) if interval else NOTHING
            numbers = *map(precise_mean_and_sd, summaries.values()), fixed(estimate, ".2g"), bounds
            rows.append([measure, variant.title, str(len(by_seed)), *numbers])
            records.append(
                {**setup.fields, **variant.fields, "measure": measure, "seeds": len(by_seed)}
                | {name.replace(" ", "_"): summary.mean for name, summary in summaries.items()}
                | difference_fields(estimate, interval)
            )
    titles = [*map(str.capitalize, QUARTILES), "Difference", "95% interval"]
    return Table(
        "gradient_norms",
        f"The ℓ∞ norm of the input gradient over the test images: {setup.title()}",
        [*label_columns("Measure", "Method", "Seeds"), *map(Column, titles)],
        rows,
        f"{' '.join(meanings.values())} Mean ± sample sd over seeds. Difference: the median minus "
        f"that of the measure's first row, paired by seed. {protocol_note(setup.all_runs)}",
        records,
    )
