"""Our cells beside the published ones, each with a verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report import paper
from wdro_bench.report.accuracy_tables import sample_cell
from wdro_bench.report.contests import Contest, Scores, is_clean
from wdro_bench.report.results import StoredRun
from wdro_bench.report.stats import ALPHA, Difference, holm, welch
from wdro_bench.report.study import Method
from wdro_bench.report.table import Cell, Column, Table, Value
from wdro_bench.report.wording import count, interval_text, measure_title, p_text, signed

CONFIDENCE = 0.9
CLEAN_MARGIN, NOISY_MARGIN = 1, 3
Verdict = Literal["agrees", "differs", "inconclusive"]


@dataclass(frozen=True)
class Match:
    """One of our cells and its published counterpart."""

    contest: Contest
    method: Method
    published: paper.PublishedCell
    difference: Difference
    holm_p: float | None

    @property
    def interval(self) -> tuple[float, float] | None:
        bounds = self.difference.interval(CONFIDENCE)
        return bounds and (bounds[0] - paper.ROUNDING, bounds[1] + paper.ROUNDING)

    @property
    def verdict(self) -> Verdict:
        margin = CLEAN_MARGIN if is_clean(self.contest) else NOISY_MARGIN
        if (interval := self.interval) and max(map(abs, interval)) <= margin:
            return "agrees"
        return "differs" if self.holm_p is not None and self.holm_p < ALPHA else "inconclusive"

    @property
    def title(self) -> str:
        measure = measure_title(self.contest.condition, self.contest.metric)
        return f"{self.contest.setup.title()}, {self.method.title}, {measure}"


def find_matches(scores: Scores) -> list[Match]:
    found = []
    for contest in (*scores.accuracy, *scores.drops):
        for method, sample in contest.samples.items():
            run = next(iter(sample.values)).record
            if contest.condition.shift != SALT_PEPPER or paper.departures(run):
                continue
            dataset, size, label = (run.settings[k] for k in ("dataset", "train_size", "method"))
            key = str(dataset), int(size), str(label), contest.condition.level, contest.metric
            if cell := paper.published_cells().get(key):
                found.append((contest, method, cell, welch(sample.summary, cell.summary)))
    adjusted = holm([difference.p for *_, difference in found])
    return [Match(*parts, p) for parts, p in zip(found, adjusted, strict=True)]


def tally(matches: list[Match]) -> str:
    verdicts = Counter(match.verdict for match in matches)
    covered = len({id(match.published) for match in matches})
    return (
        f"{count(len(matches), 'cell')} under the paper's protocol, covering {covered} of the "
        f"{len(paper.published_cells())} published. Agree: {verdicts['agrees']}. "
        f"Differ: {verdicts['differs']}. Inconclusive: {verdicts['inconclusive']}."
    )


def coverage(runs: Sequence[StoredRun]) -> str | None:
    """How far the paper's own sweep has got; None if it is complete or has not begun."""
    own = [run for run in runs if not paper.departures(run.record)]
    cells = {tuple(map(run.record.settings.get, paper.SWEEP)) for run in own if run.finished}
    grid = set(product(*paper.SWEEP.values()))
    if not own or grid <= cells:
        return None
    untouched = {
        key: [str(v) for v in values if all(run.record.settings[key] != v for run in own)]
        for key, values in paper.SWEEP.items()
    }
    absent = "; ".join(f"{key} {', '.join(values)}" for key, values in untouched.items() if values)
    progress = f"Finished: {len(grid & cells)} of the paper's {len(grid)} runs."
    return f"{progress} Missing altogether: {absent}." if absent else progress


def matches_table(scores: Scores, matches: list[Match]) -> Table:
    rows: list[list[Cell | str]] = []
    records: list[dict[str, Value]] = []
    for match in matches:
        contest, interval, verdict = match.contest, match.interval, match.verdict
        sample = contest.samples[match.method]
        rows.append(
            [
                *contest.setup.labels,
                measure_title(contest.condition, contest.metric),
                match.method.title,
                sample_cell(sample, paper.SEEDS),
                match.published.printed,
                signed(match.difference.estimate),
                interval_text(interval),
                p_text(match.holm_p),
                Cell(verdict, bold=verdict == "differs"),
            ]
        )
        records.append(
            {
                "table": match.published.table,
                **contest.setup.fields,
                **match.method.fields,
                "noise": contest.condition.level,
                "noise_seed": contest.condition.noise_seed,
                "metric": contest.metric,
                **dict(zip(("mean", "std", "seeds"), sample.summary, strict=True)),
                "published_mean": match.published.summary.mean,
                "published_sample_std": match.published.summary.sd,
                "difference": match.difference.estimate,
                "low": interval and interval[0],
                "high": interval and interval[1],
                "p_value": match.difference.p,
                "p_holm": match.holm_p,
                "verdict": verdict,
            }
        )
    numbers = ("Ours", "Published", "Difference", f"{CONFIDENCE:.0%} interval", "Holm's p")
    names = [Column("Measure", "label"), Column("Method", "label")]
    return Table(
        "beside_paper",
        "Our results beside the published ones",
        [*scores.study.label_columns, *names, *map(Column, numbers), Column("Verdict", "label")],
        rows,
        f"{tally(matches)} Published: as printed in Kwon et al. (2020), over five seeds. "
        f"Agrees: the Welch interval, here widened by {paper.ROUNDING} for their rounding, lies "
        f"within ±{CLEAN_MARGIN} point (clean) or ±{NOISY_MARGIN} (noisy, drops). Differs: it "
        "does not, and the difference is significant at 5% after Holm's correction over the cells.",
        records,
    )
