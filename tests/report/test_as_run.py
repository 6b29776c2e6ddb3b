"""The report says what really ran, and keeps what the user wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import tiny
from tests.fake_runs import read_table, write_cell, write_gradients

RUNS, OUT = Path("runs"), Path("runs/report")


def rewrite(folder, change):
    record = json.loads((folder.path / "result.json").read_bytes())
    change(record)
    (folder.path / "result.json").write_text(json.dumps(record))


def test_mixed_precisions_are_named(cli):
    first, _ = write_cell(RUNS, "erm", [70, 72])
    assert "bfloat16" not in cli("report", "--no-figures").out
    rewrite(first, lambda record: record["execution"].update(precision="bf16"))
    cli("report", "--no-figures")
    assert "1 run trained in bfloat16 and 1 in float32" in (OUT / "table2.md").read_text()


def test_a_diverged_run_is_marked_and_never_best(cli):
    write_cell(RUNS, "erm", [70, 72], [60, 61])
    write_cell(RUNS, "mixup", [70, 72], [50, 51])
    first, _ = write_cell(RUNS, "wdro", [10, 10.2], [10, 10])  # which loses nothing to noise
    rewrite(first, lambda record: record["measurements"][0].update(loss=2.6e7))
    assert "(1 diverged)" in cli("report", "--no-figures").out
    cells = {row["method"]: (row["bold"], row["diverged"]) for row in read_table(OUT, "table3")}
    assert cells == {"erm": ("true", ""), "wdro": ("false", "1"), "mixup": ("false", "")}


def test_train_says_that_a_run_diverged(cli):
    assert "diverged" in cli("train", *tiny.words("lr=40", "method=erm", "steps=5")).out


def test_an_own_model_and_own_data_are_not_taken_for_ours(cli):
    tiny.write_data("cifar10.npz")
    Path("cifar10.npz").rename("cifar10")
    Path("model").mkdir()
    Path("model/net.yaml").write_text("_target_: tests.nets.tied_weights")
    cli("train", "--config-dir", ".", *tiny.words("model=net", "dataset.path=cifar10", "steps=1"))
    cli("report")
    page = (OUT / "report.md").read_text()
    assert "| engine | fast |" in page
    assert "cifar10 (own)" in page and "CIFAR-10" not in page and "figure1.png" in page
    tiny.write_data("other.npz", seed=1)
    Path("other.npz").rename("cifar10")
    assert "no longer the data that these runs trained on" in cli("report").out
    assert not (OUT / "figure1.png").exists()


def test_the_same_data_under_two_names_is_one_row(cli):
    tiny.write_data("tiny.npz")
    shutil.copy("tiny.npz", "copy.npz")
    cli("train", *tiny.words("steps=1", "runs_dir=runs/a"))
    cli("train", *tiny.words("steps=1", "runs_dir=runs/b", "seed=2", "dataset.path=copy.npz"))
    assert "2 already done" in cli("sweep", *tiny.words("steps=1", "seed=1,2")).out
    cli("report", "--no-figures")
    assert {row["seeds"] for row in read_table(OUT, "table2")} == {"2"}


def test_an_equal_split_of_a_gpus_time_is_not_shown_as_the_cost(cli):
    cli("report", tiny.CHECKOUT / "results/figures/runs", "--out", OUT, "--no-figures")
    seconds = {row["method"]: float(row["train_seconds"]) for row in read_table(OUT, "cost")}
    stored = (tiny.CHECKOUT / "results/figures/runs").rglob("result.json")
    assert seconds["wdro"] == pytest.approx(2 * seconds["erm"], rel=1e-4)
    total = sum(json.loads(path.read_bytes())["train_seconds"] for path in stored)
    assert sum(seconds.values()) == pytest.approx(total, abs=0.01)
    assert "Times are estimates" in (OUT / "cost.md").read_text()


@pytest.mark.parametrize(
    ("spoilt", "verdict"), [("median", "holds"), ("evaluated", "holds"), ("early", "fails")]
)
def test_the_claim_on_quartiles_is_the_papers_own(cli, spoilt, verdict):
    """The first and third, on the authors' measure, throughout training."""
    for method in "erm", "wdro", "mixup", "wdro_mix":
        for seed, folder in enumerate(write_cell(RUNS, method, [70, 71, 72], [60, 61, 62])):
            write_gradients(folder, 1, images=5)
            arrays = dict(np.load(folder.gradients))
            plain, lower = [1, 2, 3, 6, 7], [1, 1, 4 if spoilt == "median" else 2, 5, 7]
            norms = np.tile(lower if "wdro" in method else plain, (10, 1)) + seed / 100
            arrays |= {"training_norms": norms, "norms": norms.copy()}
            if "wdro" in method and spoilt != "median":
                arrays["norms" if spoilt == "evaluated" else "training_norms"][0] *= 9
            np.savez(folder.gradients, **arrays)
    cli("report", "--no-figures")
    assert [c["verdict"] for c in read_table(OUT, "claims") if "quartile" in c["claim"]] == [
        verdict
    ]


def test_a_file_that_was_edited_by_hand_is_kept(cli):
    write_cell(RUNS, "erm", [70, 72])
    cli("report", "--no-figures")
    (OUT / "table2.tex").write_text("my layout")
    for method in "wdro", "mixup":
        write_cell(RUNS, method, [80, 82])
        status, out, _ = cli("report", "--no-figures")
        assert status == 0 and "table2.tex was edited" in out
        assert (OUT / "table2.tex").read_text() == "my layout"
        assert method.upper() in (OUT / "table2.new.tex").read_text()
    (OUT / "table2.tex").unlink()
    cli("report", "--no-figures")
    assert [path.name for path in OUT.glob("table2*.tex")] == ["table2.tex"]


def test_reports_into_one_folder_at_once_all_end_well():
    program = (
        "import pathlib, sys\nfrom wdro_bench.report.formats.output import write_files\n"
        "for turn in range(30):\n"
        "    files = {f'{name}.md': f'{sys.argv[1]} {turn}' for name in range(5)}\n"
        "    assert not write_files(pathlib.Path('out'), files)"
    )
    writers = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len({path.read_text() for path in Path("out").glob("*.md")}) == 1
