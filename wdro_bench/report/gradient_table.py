"""The quartiles of the input-gradient norm at the end of training, by method."""

from wdro_bench.report.stats import paired, summarise
from wdro_bench.report.study import Setup, protocol_note
from wdro_bench.report.table import NOTHING, Column, Table, Value
from wdro_bench.report.traces import QUARTILES, final_percentile, read_gradients
from wdro_bench.report.wording import fixed, precise_mean_and_sd


def gradient_table(setup: Setup) -> Table:
    quartiles = {
        method: {name: final_percentile(by_seed, q) for name, q in QUARTILES.items()}
        for method, by_seed in read_gradients(setup).items()
    }
    first = next(iter(quartiles))
    rows = []
    records: list[dict[str, Value]] = []
    for method, found in quartiles.items():
        summaries = {name: summarise(by_seed.values()) for name, by_seed in found.items()}
        gap = None if method is first else paired(found["median"], quartiles[first]["median"])
        low, high = (gap and gap.interval(0.95)) or (None, None)
        seeds = summaries["median"].n
        rows.append(
            [
                *(method.title, str(seeds), *map(precise_mean_and_sd, summaries.values())),
                fixed(gap.estimate if gap else None, ".2g"),
                NOTHING if low is None else f"{fixed(low, '.2g')} to {fixed(high, '.2g')}",
            ]
        )
        records.append(
            {**setup.fields, **method.fields, "seeds": seeds}
            | {name.replace(" ", "_"): summary.mean for name, summary in summaries.items()}
            | {"difference": gap.estimate if gap else None, "low": low, "high": high}
        )
    numbers = [*map(str.capitalize, QUARTILES), "Difference", "95% interval"]
    return Table(
        "gradient_norms",
        f"The ℓ∞ norm of the input gradient over the test images: {setup.title()}",
        [Column("Method", "label"), Column("Seeds", "label"), *map(Column, numbers)],
        rows,
        f"Mean ± sample sd over seeds. Difference: the median minus that of {first.title}, paired "
        f"by seed. {protocol_note(setup.all_runs)}",
        records,
    )
