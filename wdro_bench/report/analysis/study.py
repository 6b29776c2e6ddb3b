"""The runs of one report, and which of their samples each table shows."""

from collections import Counter
from collections.abc import Iterable, Sequence

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.analysis.grouping import Setup, Variant, arrange, group
from wdro_bench.report.analysis.loading import StoredRun, condition_order
from wdro_bench.report.analysis.protocol import TABLE2_NOISE
from wdro_bench.report.analysis.samples import Sample, collect
from wdro_bench.report.formats.table import Column, label_columns


class Study:
    def __init__(self, runs: list[StoredRun], column_keys: Sequence[str] = ()) -> None:
        self.setups, self.variants = arrange(runs, column_keys)
        self.runs = [run for setup in self.setups for run in setup.all_runs]
        self.accuracy = list(collect(self.setups, "accuracy"))
        self.drops = list(collect(self.setups, "drop"))
        shifted = sorted({s.condition for s in self.accuracy if s.level}, key=condition_order)
        self.shifts = list(dict.fromkeys(condition.shift for condition in shifted))

        self.noise = main_noise(self.accuracy)
        shown = (SALT_PEPPER, 0), (SALT_PEPPER, self.noise)
        self.table2 = [s for s in self.accuracy if (s.condition.shift, s.level) in shown]
        # Of setups that differ only in training size, Table 3 has the largest.
        series = group({s.setup for s in self.drops}, lambda s: s.apart_from("train_size"))
        largest = {max(s, key=lambda one: int(one.settings["train_size"])) for s in series.values()}
        self.table3 = [s for s in self.drops if s.setup in largest]

    def under(self, shift: str) -> list[Sample]:
        """Accuracy at each level of a shift, and clean, for the setups tested under it."""
        found = [s for s in self.accuracy if not s.level or s.condition.shift == shift]
        tested = {s.setup for s in found if s.level}
        return [s for s in found if s.setup in tested]

    def variants_in(self, setups: Iterable[Setup]) -> list[Variant]:
        present = {variant for setup in set(setups) for variant in setup.runs}
        return [variant for variant in self.variants if variant in present]

    def label_columns(self, *further: str) -> list[Column]:
        """The columns of `Setup.labels`, and then some."""
        titles = {"dataset": "Data set", "train_size": "Images"}
        return label_columns(*(titles.get(key, key) for key in self.setups[0].fields), *further)


def main_noise(samples: Iterable[Sample]) -> float | None:
    """Table 2's level: the paper's if it was measured, else the lowest of the commonest."""
    tested = {(s.setup, s.condition) for s in samples if s.condition.shift == SALT_PEPPER}
    levels = Counter(condition.level for _, condition in tested if condition.level)
    if TABLE2_NOISE in levels:
        return TABLE2_NOISE
    return min(levels, key=lambda level: (-levels[level], level), default=None)
