"""A sweep that the real trainer made: `sweep experiment=demo train_size=2000 steps=150`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from tests.fake_runs import read_table

STORED = Path(__file__).parent / "stored_sweep"


@pytest.fixture(scope="module")
def out(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    outcome = cli("report", STORED / "runs", "--out", folder)
    assert outcome.out.endswith(f"{folder / 'report.html'}\n"), outcome.err
    return folder


@pytest.mark.parametrize("name", ["table2.md", "table2.tex", "table3.md", "table3.tex"])
def test_tables_are_as_stored(out, name):
    assert (out / name).read_bytes() == (STORED / "expected" / name).read_bytes()


@pytest.mark.parametrize(("table", "cells", "choose"), [("table2", 8, max), ("table3", 12, min)])
def test_cells_follow_from_the_result_files(out, table, cells, choose):
    results = [json.loads(path.read_text()) for path in STORED.glob("runs/*/result.json")]

    def sample(method, noise):
        runs = [r["accuracy"] for r in results if r["settings"]["method"] == method]
        return [r[noise] if table == "table2" else r["0"] - r[noise] for r in runs]

    rows = read_table(out, table)
    assert len(rows) == cells
    for row in rows:
        noise = f"{float(row['noise']):g}"
        own = sample(row["method"], noise)
        best = choose((sample(other["method"], noise) for other in rows), key=np.mean)
        p = 1 if own == best else stats.ttest_ind(own, best, equal_var=False).pvalue
        ours = float(row["mean"]), float(row["std"]), float(row["p_value"] or 1)
        assert ours == pytest.approx((np.mean(own), np.std(own, ddof=1), p))


def test_the_trainers_files_give_every_figure_that_they_have_numbers_for(out):
    """They lack the authors' gradient norms, and trained on shapes that were drawn otherwise."""
    figures = {"figure2_evaluated", "figure3_evaluated", "learning_curves"}
    assert {path.stem for path in out.glob("*.pdf")} == {*figures, "accuracy_salt_pepper_curves"}
