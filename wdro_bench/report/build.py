"""From a folder of runs to the report's files, its terminal text and its failed checks."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wdro_bench.records import SALT_PEPPER
from wdro_bench.report.accuracy_tables import shift_table, table2, table3
from wdro_bench.report.claims import VERDICTS, Claim, claims_table, judge_claims
from wdro_bench.report.comparisons import comparisons_table
from wdro_bench.report.contests import Scores
from wdro_bench.report.document import Document, Section
from wdro_bench.report.filters import Filter, select
from wdro_bench.report.gradient_table import gradient_table
from wdro_bench.report.inventory import cost_table, missing_table, runs_table, settings_table
from wdro_bench.report.render import records_to_csv, to_terminal
from wdro_bench.report.reproduction import Match, coverage, find_matches, matches_table, tally
from wdro_bench.report.results import StoredRun, read_runs, result_rows
from wdro_bench.report.study import arrange, protocol_note
from wdro_bench.report.table import Table, printable
from wdro_bench.report.traces import gradient_setup
from wdro_bench.report.tuning import make_choices, tuning_table
from wdro_bench.report.versions import version_notes
from wdro_bench.report.wording import count
from wdro_bench.report.worst_case import rises, worst_case_table

ROWS_PRINTED = 18


@dataclass(frozen=True)
class Options:
    filters: Sequence[Filter] = ()
    columns: Sequence[str] = ()
    paired: bool = False
    holm: bool = False
    figures: bool = True
    tune_noise: float | None = None


@dataclass(frozen=True)
class Report:
    files: dict[str, str | bytes]
    terminal: str
    failures: list[str]
    """The cells that differ from the paper, and its claims that fail."""


def build_report(root: Path, options: Options) -> Report:
    runs = select(read_runs(root), options.filters)
    scores = Scores(arrange(runs, options.columns))
    # The paper is about its own four methods, whatever the user's tables compare.
    by_method = Scores(arrange(runs)) if options.columns else scores
    study, measured = scores.study, bool(scores.table2)
    matches = find_matches(by_method)
    claims = judge_claims(by_method, by_seed=options.paired) if measured else []

    main = [table2(scores)] if measured else []
    main += [table3(scores)] if scores.table3 else []
    shifts = {shift: shift_table(scores, shift) for shift in scores.shifts}
    verdicts = [claims_table(by_method, claims, by_seed=options.paired)] if measured else []
    missing = missing_table(study)
    beside = [matches_table(by_method, matches)] if matches else []
    costs = [cost_table(scores)] if measured else []
    comparisons = comparisons_table(scores, by_seed=options.paired, corrected=options.holm)
    probed = gradient_setup(study.setups)
    choices, worst = make_choices(study, options.tune_noise), rises(scores)
    studies = [tuning_table(scores, choices)] if choices else []
    studies += [worst_case_table(scores, worst)] if worst else []
    figures, causes = Section("Figures"), list[str]()
    if options.figures:
        from wdro_bench.report.figures import draw_figures  # matplotlib is slow to import

        drawn = draw_figures(scores, choices, worst)
        figures = Section("Figures", pictures=drawn.pictures, notes=drawn.omissions)
        causes = drawn.causes
    sections = [
        Section("Results", main + studies),
        figures,
        Section("Beside the paper", verdicts + beside),
        Section("Shifts and cost", [*shifts.values(), *costs]),
        Section("Statistics", [comparisons, *([gradient_table(probed)] if probed else [])]),
        Section("Settings", [settings_table(study)]),
        Section("Provenance", [missing, runs_table(study)], for_print=False),
    ]
    summary = _summary(runs, options.filters, matches, claims, missing)
    files = Document(summary, _filled(sections)).files()
    if rows := result_rows(study.runs):
        files["results.csv"] = records_to_csv(rows)

    printed = [*main, *studies, *(table for shift, table in shifts.items() if shift != SALT_PEPPER)]
    printed += [_shortened(comparisons)] if options.paired or options.holm else []
    printed += [_shortened(_doubtful_first(table, matches)) for table in beside]
    printed += [*verdicts, _shortened(missing)]
    unsaid = [line for line in summary if not (main and line in main[0].caption)]
    closing = "\n".join(map(printable, [*unsaid, *figures.notes, *causes]))
    failures = [f"differs from the paper: {m.title}" for m in matches if m.verdict == "differs"]
    failures += [f"claim fails ({c.scope}): {c.statement}" for c in claims if c.answer is False]
    failures += [] if measured else ["no run has finished, so there is nothing to check"]
    return Report(
        files, "\n\n".join([*(to_terminal(t) for t in printed if t.rows), closing]), failures
    )


def _filled(sections: list[Section]) -> list[Section]:
    kept = [replace(s, tables=[table for table in s.tables if table.rows]) for s in sections]
    return [section for section in kept if section.tables or section.pictures or section.notes]


def _shortened(table: Table) -> Table:
    more = len(table.rows) - ROWS_PRINTED
    rest = f"{count(more, 'more row')} in {table.name}.csv. " if more > 0 else ""
    return replace(table, rows=table.rows[:ROWS_PRINTED], caption=rest + table.caption)


def _doubtful_first(table: Table, matches: list[Match]) -> Table:
    order = ["differs", "inconclusive", "agrees"]
    ranked = sorted(range(len(matches)), key=lambda i: order.index(matches[i].verdict))
    return replace(table, rows=[table.rows[i] for i in ranked])


def _summary(
    runs: list[StoredRun],
    filters: Sequence[Filter],
    matches: list[Match],
    claims: list[Claim],
    missing: Table,
) -> list[str]:
    finished = sum(run.finished for run in runs)
    line = count(finished, "finished run")
    line += f", {len(runs) - finished:,} unfinished or failed" if finished < len(runs) else ""
    line += f", chosen by {' '.join(map(str, filters))}." if filters else "."
    lines = [line + (f" Gaps are listed in {missing.name}.csv." if missing.rows else "")]
    if copied := sum(bool(run.copies) for run in runs):
        lines.append(f"Found in more than one folder and counted once: {count(copied, 'run')}.")
    lines += [*version_notes(runs), protocol_note(runs)]
    if not filters and (progress := coverage(runs)):
        lines.append(progress)
    lines.append(tally(matches) if matches else "No cell can be set beside the published ones.")
    if claims:
        answers = Counter(claim.answer for claim in claims)
        tallies = (f"{verdict.capitalize()}: {answers[a]}." for a, verdict in VERDICTS.items())
        lines.append(f"The paper's claims. {' '.join(tallies)}")
    return lines
