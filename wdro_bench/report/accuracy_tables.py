"""Tables 2 and 3, and accuracy by level for each shift."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.contests import Contest, Sample, Scores, is_clean, runs_of
from wdro_bench.report.results import SUPERSEDED
from wdro_bench.report.study import Method, Setup, group, protocol_note
from wdro_bench.report.table import NOTHING, Cell, Column, Table, Value
from wdro_bench.report.wording import level_text, level_title, mean_and_sd, span

TITLES_ACROSS = 48
"""Methods are columns while their titles fit into this many characters, and rows beyond."""

STALE = "An older release measured these and may have overstated them: repeat evaluate. "

Layout = tuple[list[Column], list[list[Cell | str]]]


class Line(NamedTuple):
    """A setup under one noise seed."""

    setup: Setup
    noise_seed: int | None
    labels: list[str]
    contests: dict[float, Contest]


@dataclass(frozen=True)
class Grid:
    """Contests by line, level and method, and three ways to lay them flat."""

    label_columns: list[Column]
    lines: list[Line]
    levels: dict[float, str]
    methods: list[Method]

    @property
    def methods_fit(self) -> bool:
        return sum(max(len(method.title), 8) for method in self.methods) <= TITLES_ACROSS

    def levels_side_by_side(self) -> Layout:
        slots = [(level, method) for level in self.levels for method in self.methods]
        columns = [Column(method.title, group=self.levels[level]) for level, method in slots]
        rows = [_row(line, [], slots) for line in self.lines]
        return [*self.label_columns, Column("Seeds", "label"), *columns], rows

    def levels_stacked(self) -> Layout:
        columns = [Column("Noise", "label"), Column("Seeds", "label")]
        rows = [
            _row(line, [level_text(SALT_PEPPER, level)], [(level, m) for m in self.methods])
            for line in self.lines
            for level in line.contests
        ]
        return [*self.label_columns, *columns, *(Column(m.title) for m in self.methods)], rows

    def methods_stacked(self) -> Layout:
        columns = [Column("Method", "label"), Column("Seeds", "label")]
        rows = [
            _row(line, [method.title], [(level, method) for level in self.levels])
            for line in self.lines
            for method in line.setup.runs
            if any(method in contest.samples for contest in line.contests.values())
        ]
        return [*self.label_columns, *columns, *map(Column, self.levels.values())], rows


def make_grid(scores: Scores, contests: Sequence[Contest], shift: str = SALT_PEPPER) -> Grid:
    seeded = any(c.condition.noise_seed is not None for c in contests)
    lines = []
    for setup, own in group(contests, lambda c: c.setup).items():
        clean = [c for c in own if is_clean(c)]
        by_seed = group((c for c in own if not is_clean(c)), lambda c: c.condition.noise_seed)
        for seed, noisy in (by_seed or {None: []}).items():
            seed_label = ["the run's" if seed is None else str(seed)] if seeded else []
            by_level = {c.condition.level: c for c in clean + noisy}
            lines.append(Line(setup, seed, setup.labels + seed_label, by_level))
    columns = scores.study.label_columns + ([Column("Noise seed", "label")] if seeded else [])
    levels = {x: level_title(shift, x) for x in sorted({c.condition.level for c in contests})}
    # A method with only unfinished runs keeps its column, so that its absence shows.
    methods = scores.study.among(method for line in lines for method in line.setup.runs)
    return Grid(columns, lines, levels, methods)


def _row(line: Line, labels: list[str], slots: list[tuple[float, Method]]) -> list[Cell | str]:
    found = [(line.contests.get(level), method) for level, method in slots]
    sizes = [c.samples[method].summary.n for c, method in found if c and method in c.samples]
    cells = (
        sample_cell(c.samples[method], max(sizes), method in c.bold)
        if c and method in c.samples
        else NOTHING
        for c, method in found
    )
    return [*line.labels, *labels, span(sizes), *cells]


def sample_cell(sample: Sample, usual_seeds: int, bold: bool = False) -> Cell:
    n = sample.summary.n
    source = (
        f"seed {run.seed}: {value:g} ({run.record.id})" for run, value in sample.values.items()
    )
    text = mean_and_sd(sample.summary) + ("" if n == usual_seeds else f" (n={n})")
    if sample.diverged:
        text += " (diverged)" if sample.diverged == n else f" ({sample.diverged} diverged)"
    return Cell(text, bold, "\n".join(source))


def _records(contests: Sequence[Contest], number: int | None) -> list[dict[str, Value]]:
    seeded = any(c.condition.noise_seed is not None for c in contests)
    return [
        {
            **({"table": number} if number else {}),
            "dataset": None,
            "train_size": None,
            "method": None,
            "noise" if number else "level": contest.condition.level,
            "metric": contest.metric,
            "mean": sample.summary.mean,
            "std": sample.summary.sd,
            "bold": method in contest.bold,
            "seeds": sample.summary.n,
            "p_value": None if method is contest.best else contest.against_best[method].p,
            **contest.setup.fields,
            **method.fields,
            **({"noise_seed": contest.condition.noise_seed} if seeded else {}),
            **({"diverged": sample.diverged} if sample.diverged else {}),
        }
        for contest in contests
        for method, sample in contest.samples.items()
    ]


def _caption(contests: Sequence[Contest], best: str) -> str:
    sizes = {sample.summary.n for contest in contests for sample in contest.samples.values()}
    sentences = ["Mean ± sample sd over seeds."] if max(sizes) > 1 else []
    if any(contest.bold for contest in contests):
        sentences.append(
            f"Bold: the {best} mean among the methods of one setting and level, and every method "
            "that a two-sided Welch test at 5% cannot tell from it."
        )
    if 2 in sizes:
        sentences.append("With two seeds the test is weak, so a distant mean can be bold.")
    if 1 in sizes:
        sentences.append("A single seed has no sd and allows no test, so it is never bold.")
    if any(d.error == 0 and d.estimate for c in contests for d in c.against_best.values()):
        sentences.append("There is no test between two methods that both have an sd of zero.")
    return " ".join([*sentences, protocol_note(runs_of(contests))])


def table2(scores: Scores) -> Table:
    grid = make_grid(scores, scores.table2)
    noise = scores.noise and level_text(SALT_PEPPER, scores.noise)
    conditions = f"clean and under {noise} salt-and-pepper noise" if noise else "clean"
    return Table(
        "table2",
        f"Table 2. Test accuracy (%), {conditions}",
        *(grid.levels_side_by_side() if grid.methods_fit else grid.methods_stacked()),
        _caption(scores.table2, "highest"),
        _records(scores.table2, 2),
    )


def table3(scores: Scores) -> Table:
    grid = make_grid(scores, scores.table3)
    return Table(
        "table3",
        "Table 3. Accuracy lost to salt-and-pepper noise (percentage points)",
        *(grid.levels_stacked() if grid.methods_fit else grid.methods_stacked()),
        "Clean minus noisy accuracy of each run, at the largest training size. "
        + _caption(scores.table3, "lowest"),
        _records(scores.table3, 3),
    )


def shift_table(scores: Scores, shift: str) -> Table:
    contests = scores.under(shift)
    return Table(
        shift_file_name(shift),
        f"Test accuracy (%) under {shift_title(shift)}, by level",
        *make_grid(scores, contests, shift).methods_stacked(),
        STALE * shift.endswith(SUPERSEDED) + _caption(contests, "highest"),
        _records(contests, None),
    )


def shift_title(shift: str) -> str:
    return "salt-and-pepper noise" if shift == SALT_PEPPER else shift


def shift_file_name(shift: str) -> str:
    """Safe as a file name and a LaTeX label, and different for different shifts."""
    return "accuracy_" + re.sub(r"[^a-z0-9_]", lambda match: f"-{ord(match[0]):x}-", shift)
