"""Runs that were written in format 1 keep their ids, resume, evaluate and give the same tables."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

import wdro_bench
from tests import tiny
from tests.fake_runs import read_table
from wdro_bench.config.targets import read_source

STORED = Path(__file__).parents[1] / "format1"
WORDS = "--config-dir", ".", "dataset=own", "dataset.path=tiny.npz", "batch_size=6", "steps=12"
WORDS += "device=cpu", "precision=fp32", "lr=0.01"
HERE = "dataset.path=tiny.npz", "--trust", "--config-dir", "."


@pytest.fixture(autouse=True)
def stored(monkeypatch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("stored_nets", None)
    read_source.cache_clear()


def folder(model, run="erm-seed1"):
    (found,) = Path("runs").glob(f"*{model}/{run}-*")
    return found


def test_they_give_the_same_tables(cli):
    assert cli("report", "--no-figures").status == 0
    for name in "table2.md", "table3.md":
        assert Path("runs/report", name).read_bytes() == Path("expected", name).read_bytes()


def test_finished_runs_are_kept(cli):
    for _ in range(2):  # the first time gives them their behaviour
        out = cli("sweep", *WORDS, "model=plain", "method=erm,wdro", "seed=1,2").out
        assert "4 already done, 0 to do" in out


def test_paused_runs_resume_to_the_same_result(cli):
    assert "Resuming at step 5" in cli("train", *WORDS, "model=wrn10_1", "method=wdro_mix").out
    ours = tiny.result(folder("wrn10_1", "wdro_mix-seed1"))
    theirs = json.loads(Path("expected/unpaused.json").read_bytes())
    assert ours["id"] == theirs["id"]
    losses = ([m["loss"] for m in result["measurements"]] for result in (ours, theirs))
    assert next(losses) == pytest.approx(next(losses), rel=1e-2)  # other CPUs round otherwise
    assert "Resuming at step 5" in cli("train", *WORDS, "model=plain", "method=erm", "seed=3").out
    cli("train", *WORDS, "model=plain", "method=erm", "seed=4")
    assert cli("report").status == 0
    rows = read_table(Path("runs/report"), "table2")
    assert {r["seeds"] for r in rows if "plain" in r["model"] and r["method"] == "erm"} == {"4"}


def test_an_old_attack_is_shown_apart_until_it_is_measured_again(cli):
    assert cli("evaluate", folder("plain"), "pgd_linf=8/255", "blur=1", *HERE).status == 0
    cli("report", "--no-figures")
    for name, seeds in ("pgd_linf", "1"), ("pgd_linf_superseded", "1"), ("blur", "2"):
        rows = read_table(Path("runs/report"), f"accuracy_{name}")
        assert [r["seeds"] for r in rows if r["method"] == "erm" and float(r["level"])] == [seeds]


def test_frozen_weights_that_were_never_saved_are_checked(cli):
    assert cli("evaluate", folder("frozen"), "blur=1", *HERE).status == 0
    assert "Already done" in cli("train", *WORDS, "model=frozen", "method=erm").out
    path = folder("frozen") / "result.json"
    record = json.loads(path.read_bytes())
    record["config"]["dataset"]["path"] = str(Path("tiny.npz").absolute())
    path.write_text(json.dumps(record))
    assert not wdro_bench.load_model(path.parent, trust=True).training
    torch.save(-torch.load("stem.pt"), "stem.pt")
    status, _, err = cli("evaluate", path.parent, "blur=2", *HERE)
    assert status == 1 and "no longer gives the outputs" in err
    with pytest.raises(RuntimeError, match="no longer gives the outputs"):
        wdro_bench.load_model(path.parent, trust=True)
    assert "Training anew" in cli("train", *WORDS, "model=frozen", "method=erm").out


def test_a_run_whose_frozen_weights_were_replaced_is_not_taken_for_todays(cli):
    words = *WORDS, "model=frozen", "method=erm"
    torch.save(-torch.load("stem.pt"), "stem.pt")
    cli("train", *words, "seed=2")
    cli("report", "--no-figures")
    rows = [r for r in read_table(Path("runs/report"), "table2") if "frozen" in r["model"]]
    assert {(r["revision"], r["seeds"]) for r in rows} == {("", "1"), ("2", "1")}
    assert "1 to do" in cli("sweep", *words, "--dry-run").out
    shutil.copy(STORED / "stem.pt", ".")
    assert "Already done" in cli("train", *words).out


def test_a_model_that_was_trained_wrongly_is_trained_anew_and_kept_apart(cli):
    assert "Not yet checked: 7 runs" in cli("report", "--no-figures").out
    cli("train", *WORDS, "model=recomputed", "method=erm", "seed=2")
    assert "trained the model of 1 run wrongly" in cli("report", "--no-figures").out
    assert "Training anew" in cli("train", *WORDS, "model=recomputed", "method=erm").out
    cli("report", "--no-figures")
    rows = [r for r in read_table(Path("runs/report"), "table2") if "Recomputed" in r["model"]]
    assert {(r["revision"], r["seeds"]) for r in rows} == {("", "1"), ("2", "2")}
