"""Tables about the runs themselves: what they cost, how they were made, and what is missing."""

import statistics
from collections.abc import Iterator
from itertools import product

from wdro_bench.durations import duration
from wdro_bench.records import total_steps
from wdro_bench.report.accuracy_tables import make_grid, sample_cell
from wdro_bench.report.as_run import split_equally
from wdro_bench.report.contests import Scores, runs_of
from wdro_bench.report.results import StoredRun, condition_order
from wdro_bench.report.study import ROW_KEYS, Method, Setup, Study, group, protocol_note
from wdro_bench.report.table import NOTHING, Cell, Column, Table, Value
from wdro_bench.report.wording import condition_title, count, listing, show, value_order

ESTIMATED = (
    "Times are estimates for runs in format 1 that shared a GPU: their measured total, divided in "
    "proportion to each run's passes through the network. "
)

Row = list[Cell | str]


def _labels(*titles: str) -> list[Column]:
    return [Column(title, "label") for title in titles]


def _machine(run: StoredRun) -> str:
    execution = run.record.execution
    threads = f", {count(execution.threads, 'thread')}" * (execution.device == "cpu")
    return f"{execution.hardware} ({execution.engine}, {execution.precision}{threads})"


def cost_table(scores: Scores) -> Table:
    grid = make_grid(scores, scores.table2)
    rows: list[Row] = []
    records: list[dict[str, Value]] = []
    for line in grid.lines:
        for method, started in line.setup.runs.items():
            if not (runs := [run for run in started if run.finished]):
                continue
            seconds = statistics.fmean(run.record.train_seconds for run in runs)
            machines = listing(map(_machine, runs))
            samples = {
                x: c.samples[method] for x, c in line.contests.items() if method in c.samples
            }
            cells = [
                sample_cell(samples[x], len(runs)) if x in samples else NOTHING for x in grid.levels
            ]
            rows.append(
                [*line.labels, method.title, str(len(runs)), *cells, duration(seconds), machines]
            )
            records.append(
                {**line.setup.fields, **method.fields, "noise_seed": line.noise_seed}
                | {"seeds": len(runs)}
                | {
                    f"accuracy_{x:g}": samples[x].summary.mean if x in samples else None
                    for x in grid.levels
                }
                | {"train_seconds": seconds, "hardware": machines}
            )
    numbers = map(Column, [*grid.levels.values(), "Training time"])
    return Table(
        "cost",
        "Test accuracy (%) and training cost",
        [*grid.label_columns, *_labels("Method", "Seeds"), *numbers, *_labels("Hardware")],
        rows,
        "Training time is the mean per run, without start-up, compilation and measuring. "
        "Compare times only on equal hardware under equal load. "
        + ESTIMATED * any(split_equally(run.record) for run in runs_of(scores.table2))
        + protocol_note(runs_of(scores.table2)),
        records,
    )


def settings_table(study: Study) -> Table:
    runs = study.runs
    rows: list[Row] = []
    of_methods = {key for method in study.methods for key in method.settings}
    for key in sorted({key for run in runs for key in run.record.settings} - of_methods):
        values = sorted({run.record.settings.get(key) for run in runs}, key=value_order)
        rows.append([key, ", ".join("default" if v is None else show(v) for v in values)])
    for method in study.methods:
        values_text = (f"{k}={show(v)}" for k, v in method.settings.items() if k != "method")
        rows.append([method.title, ", ".join(v.removeprefix("method.") for v in values_text)])
    columns = [Column("Setting or method", "label"), Column("Values", "prose")]
    return Table("settings", "Settings", columns, rows, protocol_note(runs))


def runs_table(study: Study) -> Table:
    rows: list[Row] = [
        [
            run.record.id,
            *setup.labels,
            method.title,
            str(run.seed),
            run.place + "".join(f"; a copy, counted once, is in {copy}" for copy in run.copies),
            _machine(run),
            run.record.versions.get("torch", NOTHING),
            run.record.commit or NOTHING,
            getattr(run.record, "finished", NOTHING),
        ]
        for setup in study.setups
        for method, runs in setup.runs.items()
        for run in runs
    ]
    titles = ("Method", "Seed", "Folder", "Hardware", "torch", "Commit", "Finished")
    columns = [*_labels("Run"), *study.label_columns, *_labels(*titles)]
    return Table("runs", "Runs", columns, rows, "Folders are relative to the one reported on.")


def missing_table(study: Study) -> Table:
    rows: list[Row] = []
    # A sweep is a grid of data sets, sizes, methods and seeds; other settings start a new one.
    for sweep in group(study.setups, lambda s: s.apart_from(*ROW_KEYS, "fingerprint")).values():
        methods = study.among(method for setup in sweep for method in setup.runs)
        seeds = {run.seed for setup in sweep for run in setup.all_runs}
        for setup in _completed(sweep):
            for method in methods:
                gaps = group(_gaps(setup, method, seeds), lambda gap: gap[1])
                rows += [
                    [*setup.labels, method.title, ", ".join(str(s) for s, _ in found), state]
                    for state, found in gaps.items()
                ]
    return Table(
        "missing",
        "Missing from this report",
        [*study.label_columns, *_labels("Method", "Seeds"), Column("State", "prose")],
        rows,
        "Not started: other runs with these settings have that data set, size, method and seed. "
        "Unfinished and failed runs appear only in the learning curves.",
    )


def _completed(sweep: list[Setup]) -> Iterator[Setup]:
    """The setups, and an empty one for each data set and size that were never combined."""
    present = group(sweep, lambda setup: tuple(setup.settings[key] for key in ROW_KEYS))
    available = {s.settings["dataset"]: s.all_runs[0].record.data.train_images for s in sweep}
    for dataset, size in product(available, sorted({int(size) for _, size in present})):
        if (dataset, size) in present:
            yield from present[dataset, size]
        elif size <= available[dataset]:
            sibling = next(setup for setup in sweep if setup.settings["dataset"] == dataset)
            yield Setup({}, {**sibling.fields, "train_size": size})


def _gaps(setup: Setup, method: Method, seeds: set[int]) -> Iterator[tuple[int, str]]:
    runs = {run.seed: run for run in setup.runs.get(method, [])}
    for seed in sorted(seeds):
        if not (run := runs.get(seed)):
            yield seed, "not started"
        elif not run.finished:
            progress = f"step {run.record.step:,} of {total_steps(run.record.settings):,}"
            failed = run.folder.error.is_file()
            yield (
                seed,
                f"failed: see {run.place}/error.txt" if failed else f"unfinished: {progress}",
            )
        elif lacking := sorted(setup.conditions - run.measurements.keys(), key=condition_order):
            yield seed, f"not tested at {listing(map(condition_title, lacking))}"
