"""The report as a Python function."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from tests.fake_runs import read_table, write_cell, write_gradients, write_run
from wdro_bench.errors import RunError, UserError
from wdro_bench.report.build import write_report

RUNS = Path("runs")


@pytest.fixture
def folders():
    cells = {"erm": [10, 11], "wdro": [20, 22], "mixup": [30, 33]}
    return [f for name, clean in cells.items() for f in write_cell(RUNS, name, clean, [5, 6])]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_writes_what_the_command_does_and_prints_nothing(cli, capfd, folders):
    report = write_report(where="method!=mixup", paired=True, holm=True)
    assert capfd.readouterr() == ("", "")
    assert (report.folder, report.page) == (RUNS / "report", RUNS / "report/report.html")
    assert "report.html" in repr(report) and len(repr(report)) < 80
    outcome = cli("report", "method!=mixup", "--paired", "--holm", "--check", "--out", "other")
    assert contents(report.folder) == contents(Path("other"))
    assert outcome.out.startswith(report.text)
    assert report.failures
    assert outcome.err == "".join(f"wdro-bench: {failure}\n" for failure in report.failures)


@pytest.mark.parametrize(
    ("where", "accuracies"),
    [
        ({"method": ["erm", "wdro"], "seed": 2}, {11, 22}),
        ({"method": "mixup", "seed": range(1, 3)}, {30, 33}),
        ({"method.gamma": None, "seed": np.array([1]), "noise": 0.01}, {10, 30}),
        (["method=erm,wdro", "seed!=1"], {11, 22}),
    ],
)
def test_where(folders, where, accuracies):
    rows = read_table(write_report(where=where, figures=False).folder, "results")
    assert {float(row["accuracy"]) for row in rows if row["noise"] == "0.0"} == accuracies


@pytest.mark.parametrize("columns", ["steps", ["steps"]])
def test_columns(columns):
    for steps in 200, 2000:
        write_cell(RUNS, "erm", [10, 11], settings={"steps": steps})
    assert "ERM [steps=200]" in write_report(columns=columns, figures=False).text


@pytest.mark.parametrize("level", [0.02, "2%"])
def test_tune_noise(level):
    validation = {("salt_pepper", x, None, "validation"): 50 for x in (0, 0.01, 0.02)}
    write_run(RUNS, "erm", 1, {0: 50} | validation)
    (row,) = read_table(write_report(tune_noise=level, figures=False).folder, "tuning")
    assert row["noise"] == "0.02"


def test_paths_may_start_at_home(folders, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    report = write_report("~/runs", out=Path("~/out"), figures=False)
    assert report.page == Path.cwd() / "out/report.html"
    assert report.page.is_file()


def test_an_edited_page_is_kept_and_the_new_one_is_named(folders):
    write_report(figures=False).page.write_text("mine")
    report = write_report(figures=False)
    assert (report.kept, report.page.name) == (
        {"report.html": "report.new.html"},
        "report.new.html",
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"runs": "nowhere"}, "not a folder"),
        ({"where": {"metod": "erm"}}, "Did you mean 'method'"),
        ({"where": {"method": []}}, "not a filter"),
        ({"columns": "step"}, "Did you mean 'steps'"),
        ({"tune_noise": 2}, "write 2%"),
    ],
)
def test_bad_input(folders, options, cause):
    with pytest.raises(UserError, match=cause):
        write_report(**options)


def test_a_file_that_cannot_be_written_is_a_run_error(folders):
    (RUNS / "report/table2.md").mkdir(parents=True)
    with pytest.raises(RunError, match=r"table2\.md"):
        write_report(figures=False)


def test_threads_draw_alike_and_leave_matplotlib_as_it_was(folders):
    with matplotlib.rc_context({"font.size": 31}), ThreadPoolExecutor(2) as pool:
        before = dict(matplotlib.rcParams.copy())  # reading the original would pick a backend
        first, second = pool.map(lambda out: write_report(out=out), ["first", "second"])
        assert dict(matplotlib.rcParams.copy()) == before
    assert contents(first.folder) == contents(second.folder)
    assert contents(first.folder) == contents(write_report().folder)


def test_gradient_norms_are_read_once_per_run(folders, monkeypatch):
    for folder in folders:
        write_gradients(folder, 1)
    read, load = [], np.load
    monkeypatch.setattr(np, "load", lambda file: read.append(file.name) or load(file))
    write_report(columns="steps")
    assert sorted(read) == sorted(str(folder.gradients) for folder in folders)


def test_only_what_is_needed_is_imported(folders):
    program = """
import sys, wdro_bench.report
assert not {"numpy", "pydantic"} & sys.modules.keys()
from wdro_bench.report.build import write_report
write_report(figures=False)
assert not {"matplotlib", "pandas", "torch"} & sys.modules.keys()
import matplotlib
matplotlib.use("svg")
write_report()
assert not {"matplotlib.pyplot", "torch"} & sys.modules.keys()
assert matplotlib.get_backend() == "svg"
"""
    subprocess.run([sys.executable, "-c", program], check=True)
