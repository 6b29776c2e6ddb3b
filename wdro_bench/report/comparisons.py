"""The table of t-tests between every two methods."""

from itertools import combinations

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.contests import Scores, runs_of
from wdro_bench.report.stats import holm, paired, welch
from wdro_bench.report.study import protocol_note
from wdro_bench.report.table import Cell, Column, Table, Value
from wdro_bench.report.wording import fixed, interval_text, measure_title, p_text, signed

CONFIDENCE = 0.95


def comparisons_table(scores: Scores, *, by_seed: bool, corrected: bool) -> Table:
    others = [c for c in scores.accuracy if c.condition.shift != SALT_PEPPER]
    contests = [*scores.table2, *scores.table3, *others]
    rows: list[list[Cell | str]] = []
    records: list[dict[str, Value]] = []
    p_values = []
    for contest in contests:
        labels = [*contest.setup.labels, measure_title(contest.condition, contest.metric)]
        context = {**contest.setup.fields, **contest.condition.model_dump()}
        # Later methods first: the paper's order then reads as new minus baseline.
        for (second, b), (first, a) in combinations(contest.samples.items(), 2):
            difference = paired(a.by_seed, b.by_seed) if by_seed else welch(a.summary, b.summary)
            if difference is None:
                continue
            shared = len(a.by_seed.keys() & b.by_seed.keys())
            seeds = (shared, shared) if by_seed else (a.summary.n, b.summary.n)
            interval, t, p = difference.interval(CONFIDENCE), difference.t, difference.p
            p_values.append(p)
            rows.append(
                [
                    *labels,
                    f"{first.title} − {second.title}",
                    f"{seeds[0]}, {seeds[1]}",
                    signed(difference.estimate),
                    interval_text(interval),
                    fixed(t, ".2f"),
                    fixed(difference.df, ".1f"),
                    p_text(p),
                ]
            )
            records.append(
                {
                    **context,
                    "metric": contest.metric,
                    "method_a": first.key,
                    "method_b": second.key,
                    "seeds_a": seeds[0],
                    "seeds_b": seeds[1],
                    "test": "paired" if by_seed else "welch",
                    "difference": difference.estimate,
                    "low": interval and interval[0],
                    "high": interval and interval[1],
                    "t": t,
                    "df": difference.df,
                    "p_value": p,
                }
            )
    titles = ["Seeds", "Difference", f"{CONFIDENCE:.0%} interval", "t", "df", "p"]
    if corrected:
        titles.append("Holm's p")
        for row, record, adjusted in zip(rows, records, holm(p_values), strict=True):
            row.append(p_text(adjusted))
            record["p_holm"] = adjusted
    names = [Column("Measure", "label"), Column("Methods", "label")]
    caption = _caption(by_seed, corrected, sum(p is not None for p in p_values))
    return Table(
        "comparisons",
        "Pairwise comparisons (percentage points)",
        [*scores.study.label_columns, *names, *map(Column, titles)],
        rows,
        f"{caption} {protocol_note(runs_of(contests))}",
        records,
    )


def _caption(by_seed: bool, corrected: bool, tests: int) -> str:
    test = "t-tests paired by seed, over the seeds both methods have" if by_seed else "Welch tests"
    correction = (
        f"Holm's p corrects for the table's {tests:,} tests; the intervals are uncorrected."
        if corrected
        else "There is no correction for multiple tests."
    )
    return f"Two-sided {test}. {correction} A test needs two seeds or more, and some variance."
