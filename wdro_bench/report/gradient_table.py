"""The quartiles of the input-gradient norm at the end of training, by method."""

from collections.abc import Iterator

from wdro_bench.report.stats import paired, summarise
from wdro_bench.report.study import Setup, protocol_note
from wdro_bench.report.table import NOTHING, Column, Table, Value
from wdro_bench.report.traces import MEASURES, QUARTILES, Measure, final_percentile, read_gradients
from wdro_bench.report.wording import fixed, precise_mean_and_sd


def gradient_table(setup: Setup) -> Table:
    found = {measure: list(_rows(setup, measure)) for measure in MEASURES}
    lines = [line for rows in found.values() for line in rows]
    meanings = " ".join(f"{m.name.capitalize()}: {m.meaning}." for m in MEASURES if found[m])
    labels = [Column(title, "label") for title in ("Measure", "Method", "Seeds")]
    numbers = [*map(str.capitalize, QUARTILES), "Difference", "95% interval"]
    return Table(
        "gradient_norms",
        f"The ℓ∞ norm of the input gradient over the test images: {setup.title()}",
        [*labels, *map(Column, numbers)],
        [row for row, _ in lines],
        f"{meanings} Mean ± sample sd over seeds. Difference: the median minus that of the "
        f"measure's first row, paired by seed. {protocol_note(setup.all_runs)}",
        [record for _, record in lines],
    )


def _rows(setup: Setup, measure: Measure) -> Iterator[tuple[list[str], dict[str, Value]]]:
    first: dict[int, float] = {}
    for method, by_seed in read_gradients(setup, measure).items():
        found = {name: final_percentile(by_seed, q) for name, q in QUARTILES.items()}
        summaries = {name: summarise(values.values()) for name, values in found.items()}
        gap = paired(found["median"], first) if first else None
        first = first or found["median"]
        low, high = (gap and gap.interval(0.95)) or (None, None)
        row = [
            *(measure.name, method.title, str(len(by_seed))),
            *map(precise_mean_and_sd, summaries.values()),
            fixed(gap.estimate if gap else None, ".2g"),
            NOTHING if low is None else f"{fixed(low, '.2g')} to {fixed(high, '.2g')}",
        ]
        record = (
            {**setup.fields, **method.fields, "measure": measure.name, "seeds": len(by_seed)}
            | {name.replace(" ", "_"): summary.mean for name, summary in summaries.items()}
            | {"difference": gap.estimate if gap else None, "low": low, "high": high}
        )
        yield row, record
