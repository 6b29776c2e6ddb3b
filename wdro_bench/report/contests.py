"""The methods of one setup on one measure, and the paper's rule for which of them are bold."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from wdro_bench.records import SALT_PEPPER, Condition
from wdro_bench.report import paper
from wdro_bench.report.results import StoredRun, condition_order
from wdro_bench.report.stats import DIGITS, Difference, Summary, summarise, welch
from wdro_bench.report.study import Method, Setup, Study, group

Metric = Literal["accuracy", "drop"]
Split = Literal["test", "validation"]


@dataclass(frozen=True)
class Sample:
    values: dict[StoredRun, float]

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.values.values())

    @cached_property
    def diverged(self) -> int:
        return sum(run.diverged for run in self.values)

    @cached_property
    def by_seed(self) -> dict[int, float]:
        return {run.seed: value for run, value in self.values.items()}


@dataclass(frozen=True, eq=False)
class Contest:
    setup: Setup
    condition: Condition
    metric: Metric
    samples: dict[Method, Sample]

    @cached_property
    def best(self) -> Method:
        """Of equal means, the one with most seeds."""
        sign = -1 if self.metric == "drop" else 1
        sound = {m: sample for m, sample in self.samples.items() if not sample.diverged}
        summaries = {method: sample.summary for method, sample in (sound or self.samples).items()}
        return max(summaries, key=lambda m: (sign * summaries[m].mean, summaries[m].n))

    @cached_property
    def against_best(self) -> dict[Method, Difference]:
        best = self.samples[self.best].summary
        return {m: welch(s.summary, best) for m, s in self.samples.items() if m is not self.best}

    @cached_property
    def bold(self) -> set[Method]:
        """Nothing is bold unless the best method and a rival both have two seeds or more."""
        rivals = {m: d for m, d in self.against_best.items() if d.error is not None}
        rivals = {m: d for m, d in rivals.items() if not self.samples[m].diverged}
        level = {m for m, d in rivals.items() if d.estimate == 0 or (d.error and not d.significant)}
        return {self.best, *level} if rivals else set()


def runs_of(contests: Iterable[Contest]) -> list[StoredRun]:
    samples = (sample for contest in contests for sample in contest.samples.values())
    return list(dict.fromkeys(run for sample in samples for run in sample.values))


def _contests(setup: Setup, metric: Metric, split: Split) -> list[Contest]:
    values: dict[Condition, dict[Method, dict[StoredRun, float]]] = defaultdict(dict)
    for method, runs in setup.runs.items():
        for run in runs:
            clean = run.measurements.get(Condition(level=0, split=split))
            for condition, measurement in run.measurements.items():
                if condition.split != split:
                    continue
                value = measurement.accuracy
                if metric == "drop":
                    if clean is None or condition.level == 0 or condition.shift != SALT_PEPPER:
                        continue
                    value = round(clean.accuracy - value, DIGITS)
                values[condition].setdefault(method, {})[run] = value
    return [
        Contest(setup, condition, metric, {m: Sample(v) for m, v in values[condition].items()})
        for condition in sorted(values, key=condition_order)
    ]


@dataclass(frozen=True)
class Scores:
    """Every contest of a study, and which of them each table shows."""

    study: Study
    split: Split = "test"

    @cached_property
    def accuracy(self) -> list[Contest]:
        return [c for setup in self.study.setups for c in _contests(setup, "accuracy", self.split)]

    @cached_property
    def drops(self) -> list[Contest]:
        return [c for setup in self.study.setups for c in _contests(setup, "drop", self.split)]

    @cached_property
    def shifts(self) -> list[str]:
        found = (c.condition for c in self.accuracy if c.condition.level)
        return list(dict.fromkeys(c.shift for c in sorted(found, key=condition_order)))

    def under(self, shift: str) -> list[Contest]:
        """Accuracy at each level of a shift, and clean, for the setups tested under it."""
        shifted = {c for c in self.accuracy if c.condition.level and c.condition.shift == shift}
        setups = {c.setup for c in shifted}
        return [c for c in self.accuracy if c in shifted or (c.setup in setups and is_clean(c))]

    @cached_property
    def noise(self) -> float | None:
        """Table 2's level: the paper's if it was measured, else the lowest of the commonest."""
        levels = Counter(c.condition.level for c in self.under(SALT_PEPPER) if not is_clean(c))
        if paper.TABLE2_NOISE in levels:
            return paper.TABLE2_NOISE
        return min(levels, key=lambda level: (-levels[level], level), default=None)

    @cached_property
    def table2(self) -> list[Contest]:
        shown = [(SALT_PEPPER, 0), (SALT_PEPPER, self.noise)]
        return [c for c in self.accuracy if (c.condition.shift, c.condition.level) in shown]

    @cached_property
    def table3(self) -> list[Contest]:
        """Of setups that differ only in training size, the largest."""
        series = group({c.setup for c in self.drops}, lambda s: s.apart_from("train_size"))
        largest = {max(s, key=lambda one: int(one.settings["train_size"])) for s in series.values()}
        return [c for c in self.drops if c.setup in largest]


def is_clean(contest: Contest) -> bool:
    return contest.condition.level == 0
