"""The paper's four claims, judged on our runs at whatever scale they have.

A claim is made of comparisons. Each is True or False when a t-test at 5% says which way it
points, and None when the test cannot tell or runs are lacking.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from wdro_bench.report import paper
from wdro_bench.report.contests import Contest, Scores, is_clean
from wdro_bench.report.stats import Difference, paired, unpaired
from wdro_bench.report.study import Method, Setup, base_name, group, protocol_note
from wdro_bench.report.table import Cell, Column, Table
from wdro_bench.report.traces import (
    QUARTILES,
    TRAINING,
    Gradients,
    gradient_setup,
    percentiles,
    read_gradients,
)
from wdro_bench.report.wording import condition_title, listing

Test = Callable[[Mapping[int, float], Mapping[int, float]], Difference | None]
Answer = bool | None
Checks = list[tuple[str, Answer]]
"""Each part of a claim by name, and its answer."""

WINS = "Under noise, a penalised method beats both unpenalised ones in every row of Table 2."
SMALLER_DROPS = "Penalised methods drop less than unpenalised ones at every level of Table 3."
LOWER_QUARTILES = (
    "The penalty lowers the first and third quartiles of the gradient norm throughout training."
)
CLAIMED_QUARTILES = "lower quartile", "upper quartile"
C1_BELOW_C2 = "The median gradient norm is lower in C1 than in C2."

VERDICTS = {True: "holds", False: "fails", None: "too little data"}
PENALISED, UNPENALISED = paper.UNPENALISED_TWIN.keys(), paper.UNPENALISED_TWIN.values()


@dataclass(frozen=True)
class Claim:
    statement: str
    scope: str
    answer: Answer
    evidence: str

    @property
    def verdict(self) -> str:
        return VERDICTS[self.answer]


def every(answers: Iterable[Answer]) -> Answer:
    found = set(answers)
    return False if False in found else (True if found == {True} else None)


def some(answers: Iterable[Answer]) -> Answer:
    found = set(answers)
    return True if True in found else (False if found == {False} else None)


def _positive(difference: Difference | None) -> Answer:
    return difference.estimate > 0 if difference and difference.significant else None


def _players(setup: Setup) -> dict[str, Method]:
    """The paper's methods by name: as published, or else the only variant that was run."""
    players = {}
    for name, variants in group(setup.runs, lambda m: base_name(m.settings["method"])).items():
        fitting = [m for m in variants if ("method.penalty" in m.settings) == (name in PENALISED)]
        chosen = [m for m in fitting if paper.is_paper_method(m.settings)] or fitting
        if name in paper.METHODS and len(chosen) == 1:
            players[name] = chosen[0]
    return players


def _exceeds(contest: Contest, higher: str, lower: str, test: Test) -> Answer:
    samples = {name: contest.samples.get(m) for name, m in _players(contest.setup).items()}
    a, b = samples.get(higher), samples.get(lower)
    return (
        _positive(test(a.by_seed, b.by_seed))
        if a and b and not (a.diverged or b.diverged)
        else None
    )


def _place(contest: Contest) -> str:
    return f"{contest.setup.title()}, {condition_title(contest.condition)}"


def _wins_under_noise(contests: Iterable[Contest], test: Test) -> Checks:
    return [
        (_place(c), some(every(_exceeds(c, p, u, test) for u in UNPENALISED) for p in PENALISED))
        for c in contests
    ]


def _smaller_drops(contests: Iterable[Contest], test: Test) -> Checks:
    titles = paper.METHOD_TITLES
    return [
        (f"{titles[p]} against {titles[u]} ({_place(c)})", _exceeds(c, u, p, test))
        for c, p, u in product(contests, PENALISED, UNPENALISED)
    ]


def _lower_quartiles(gradients: dict[str, dict[int, Gradients]], test: Test) -> Checks:
    checks: Checks = []
    steps = sorted(
        {int(s) for by_seed in gradients.values() for g in by_seed.values() for s in g.steps}
    )
    for (penalised, twin), name in product(paper.UNPENALISED_TWIN.items(), CLAIMED_QUARTILES):
        a, b = (percentiles(gradients.get(m, {}), QUARTILES[name]) for m in (twin, penalised))
        for step in steps:
            answer = _positive(test(a[step], b[step])) if step in a and step in b else None
            checks.append(
                (f"the {name} of {paper.METHOD_TITLES[penalised]} at step {step:,}", answer)
            )
    return checks


def _c1_below_c2(gradients: dict[str, dict[int, Gradients]]) -> Checks:
    checks: Checks = []
    for name, by_seed in gradients.items():
        split = {seed: g for seed, g in by_seed.items() if 0 < g.robust.mean() < 1}
        c1 = {seed: float(np.median(g.final_norms[g.robust])) for seed, g in split.items()}
        c2 = {seed: float(np.median(g.final_norms[~g.robust])) for seed, g in split.items()}
        checks.append((paper.METHOD_TITLES[name], _positive(paired(c2, c1))))
    return checks


def _claim(statement: str, scope: str, checks: Checks, unit: str, context: str) -> Claim:
    answers = Counter(answer for _, answer in checks)
    sentences = [f"{unit}: {answers[True]} for, {answers[False]} against, {answers[None]} open."]
    if answers[False]:
        sentences.append(f"Against: {listing(f'[{name}]' for name, a in checks if a is False)}.")
    evidence = " ".join(sentences) if checks else ""
    return Claim(statement, scope, every(answers), f"{evidence} {context}".strip())


def _lacking(setups: Sequence[Setup]) -> str:
    """Name the methods that keep a claim open, and any variants that stood in."""
    players = [_players(setup) for setup in setups]
    absent = [t for name, t in paper.METHOD_TITLES.items() if any(name not in p for p in players)]
    variants = [
        m.title for p in players for m in p.values() if not paper.is_paper_method(m.settings)
    ]
    sentences = [f"Lacks the paper's {listing(absent)}."] if absent else []
    return " ".join(sentences + ([f"Judged on {listing(variants)}."] if variants else []))


def _judge(scores: Scores, setups: Sequence[Setup], scope: str, test: Test) -> list[Claim]:
    within = set(setups)
    noisy = [c for c in scores.table2 if c.setup in within and not is_clean(c)]
    drops = [c for c in scores.table3 if c.setup in within]
    on_rows, on_drops = (
        _lacking([c.setup for c in contests]) if contests else "Nothing is measured under noise."
        for contests in (noisy, drops)
    )
    gradients, on_gradients = {}, "No run has gradient norms on the authors' measure."
    if (setup := gradient_setup(setups)) and (by_method := read_gradients(setup, TRAINING)):
        gradients = {name: by_method[m] for name, m in _players(setup).items() if m in by_method}
        on_gradients = f"On {setup.title()}. {_lacking([setup])}"
    wins, smaller = _wins_under_noise(noisy, test), _smaller_drops(drops, test)
    lower = _lower_quartiles(gradients, test)
    return [
        _claim(WINS, scope, wins, "Rows", on_rows),
        _claim(SMALLER_DROPS, scope, smaller, "Comparisons", on_drops),
        _claim(LOWER_QUARTILES, scope, lower, "Comparisons", on_gradients),
        _claim(C1_BELOW_C2, scope, _c1_below_c2(gradients), "Methods", on_gradients),
    ]


def _judged(scores: Scores) -> list[Setup]:
    """The paper claims nothing about other recipes, and a demo has no say beside real data."""
    setups = [s for s in scores.study.setups if s.conditions and "recipe" not in s.settings]
    return [setup for setup in setups if setup.settings["dataset"] != "shapes"] or setups


def judge_claims(scores: Scores, *, by_seed: bool) -> list[Claim]:
    """Runs under the paper's protocol are judged apart from the rest."""
    by_protocol = group(_judged(scores), lambda setup: setup.follows_paper)
    return [
        claim
        for follows, scope in ((True, "paper's protocol"), (False, "other settings"))
        if follows in by_protocol
        for claim in _judge(scores, by_protocol[follows], scope, paired if by_seed else unpaired)
    ]


def claims_table(scores: Scores, claims: Sequence[Claim], *, by_seed: bool) -> Table:
    scoped = len({claim.scope for claim in claims}) > 1
    columns = [Column("Claim", "prose"), Column("Verdict", "label"), Column("Evidence", "prose")]
    return Table(
        "claims",
        "The paper's claims",
        [Column("Runs", "label")] * scoped + columns,
        [
            [*[c.scope] * scoped, c.statement, Cell(c.verdict, c.answer is False), c.evidence]
            for c in claims
        ],
        "A claim holds when every comparison in it is significant at 5% over seeds "
        f"({'paired' if by_seed else 'Welch'} tests), and fails when one is significantly "
        "reversed. Penalised: WDRO and WDRO+MIX. C1: the test images "
        "classified correctly both clean and under 1% noise; C2: all others, at the end of "
        f"training. Gradient norms are on {TRAINING.meaning}. "
        + protocol_note(run for setup in _judged(scores) for run in setup.all_runs if run.finished),
        [
            {"runs": c.scope, "claim": c.statement, "verdict": c.verdict, "evidence": c.evidence}
            for c in claims
        ],
    )
