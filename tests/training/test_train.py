"""`wdro-bench train`, as a user runs it."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests import tiny
from wdro_bench.config.files import ConfigFiles

METHODS = sorted(ConfigFiles().groups["method"])


def test_a_run_learns_and_records_how_it_was_made(cli):
    status, out, _ = cli("train", *tiny.words("steps=60", "lr=0.01", "noise=1%,50%"))
    folder = tiny.only_folder()
    result = tiny.result(folder)
    assert status == 0
    assert list(result["accuracy"]) == ["0", "0.01", "0.5"]
    assert result["accuracy"]["0"] > 80
    assert f"clean {result['accuracy']['0']:.2f}%, 1% noise" in out
    assert "Training on cpu" in out and "left" in out
    assert Path(*shlex.split(out.rpartition("Stored in ")[2])) == folder
    assert (result["format"], result["step"]) == (2, 60)
    assert result["versions"]["torch"].partition("+")[0] == torch.__version__.partition("+")[0]
    assert result["execution"]["engine"] == "fast"
    assert result["train_seconds"] > 0
    assert yaml.safe_load((folder / "config.yaml").read_bytes())["method"]["gamma"] == 0.004
    rows = tiny.log_rows(folder)
    assert [int(row["step"]) for row in rows if row["accuracy"]] == list(range(6, 61, 6))
    for row in rows:  # one step a row, so the squared penalty's own identities hold exactly
        norm = float(row["gradient_norm"])
        assert float(row["penalty"]) == pytest.approx(0.004 * norm**2, rel=1e-3)
        assert float(row["radius"]) == pytest.approx(2 * 0.004 * norm, rel=1e-3)
    gradients = np.load(folder / "gradients.npz")
    assert gradients["norms"].shape == (10, 30)
    assert np.array_equal(gradients["norms"][-1], gradients["final_norms"])


def test_the_defaults_are_the_papers_protocol(cli):
    status, out, _ = cli("sweep", "method=ERM,WDRO,MIXUP,WDRO+MIX", "--cfg", "job")
    configs = list(yaml.safe_load_all(out))
    keys = "gamma", "weight_decay", "smoothing", "mixup_alpha"
    assert status == 0
    assert [[config["method"].get(key) for key in keys] for config in configs] == [
        [None, 0.02, 0.001, None],
        [0.004, 0.02, 0.001, None],
        [None, 0.002, 0, 0.5],
        [0.004, 0.002, 0, 0.5],
    ]
    wanted = {"steps": 102400, "batch_size": 64, "lr": 0.002, "train_size": "all", "seed": 1}
    assert {key: configs[0][key] for key in wanted} == wanted
    assert configs[0]["model"] == {"architecture": "wide_resnet", "depth": 28, "width": 2}
    assert not Path("runs").exists()


@pytest.mark.parametrize("method", METHODS)
def test_every_method_resumes_exactly(cli, method):
    words = tiny.words(f"method={method}", "steps=5")
    assert cli("train", *words, "runs_dir=straight").status == 0
    assert "Paused at step 2" in cli("train", *words, "stop_after=2").out
    paused = tiny.only_folder()
    assert not (paused / "result.json").exists()
    assert tiny.log_rows(paused)[-1]["accuracy_0.01"]
    assert "Resuming at step 2" in cli("train", *words).out
    tiny.assert_same_run(paused, tiny.only_folder("straight"))
    assert tiny.result(paused)["execution"]["engine"] == "fast"


@pytest.mark.parametrize("engine", ["fast", "reference"])
def test_resuming_between_log_points_and_across_blocks(cli, engine):
    words = tiny.words("method=wdro_mix", "steps=210", "batch_size=2", f"engine={engine}")
    cli("train", *words, "runs_dir=straight")
    for pause in (64, 101):
        cli("train", *words, f"stop_after={pause}")
    cli("train", *words)
    tiny.assert_same_run(tiny.only_folder(), tiny.only_folder("straight"))


def test_a_finished_run_is_only_evaluated_again(cli):
    cli("train", *tiny.words("noise=0.01"))
    folder = tiny.only_folder()
    checkpoint, first = (folder / "checkpoint.pt").stat(), tiny.result(folder)["accuracy"]
    for more in (
        "noise=0.3",
        "train_size=60",
        "noise_seed=7",
        "compile=false",
        "method.gamma=4e-3",
    ):
        status, out, _ = cli("train", *tiny.words("noise=0.01", more))
        assert status == 0 and "Training" not in out
    assert tiny.only_folder() == folder
    assert (folder / "checkpoint.pt").stat().st_mtime_ns == checkpoint.st_mtime_ns
    cli("train", *tiny.words("noise=0.01,0.3", "runs_dir=at_once"))
    assert tiny.result(folder)["accuracy"] == tiny.result(tiny.only_folder("at_once"))["accuracy"]
    assert first.items() < tiny.result(folder)["accuracy"].items()


def test_a_changed_setting_or_changed_data_is_a_new_run(cli):
    changes = "seed=2 lr=0.001 method.gamma=0.1 precision=fp32 engine=reference norm_decay=0.5"
    for change in ["seed=1", *changes.split()]:
        assert cli("train", *tiny.words("steps=1", change)).status == 0
    tiny.write_data("tiny.npz", seed=1)
    cli("train", *tiny.words("steps=1"))
    labels = [tiny.result(folder)["settings"]["method"] for folder in tiny.folders()]
    assert sorted(labels) == ["wdro"] * 7 + ["wdro(gamma=0.1)"]


def test_moved_and_merged_runs_are_found(cli):
    cli("train", *tiny.words("runs_dir=laptop", "stop_after=4"))
    cli("train", *tiny.words("runs_dir=cluster"))
    Path("runs/a").mkdir(parents=True)
    tiny.only_folder("cluster").rename("runs/a/renamed")
    Path("laptop").rename("runs/z")
    Path("tiny.npz").rename("moved.npz")
    status, out, _ = cli("train", *tiny.words("dataset.path=moved.npz"))
    assert status == 0 and "Already done" in out and "renamed" in out


def test_a_spell_on_fewer_cores_does_not_stick(cli, monkeypatch):
    for cores, pause in ((2, 2), (1, 4), (3, 6)):
        monkeypatch.setattr("wdro_bench.training.engine.AVAILABLE_THREADS", cores)
        out = cli("train", *tiny.words(f"stop_after={pause}")).out
        assert f"{min(cores, 2)} threads" in out


def test_a_loss_that_is_not_finite_fails_the_run(cli):
    status, _, err = cli("train", *tiny.words("lr=1e30", "method.weight_decay=0"))
    folder = tiny.only_folder()
    assert status == 1
    assert "not finite at step 2" in err
    assert "Traceback" in (folder / "error.txt").read_text()
    assert not (folder / "result.json").exists()
    assert "1 failed" in cli("status").out


def test_without_a_compiler_it_still_trains():
    missing = {"CXX": "/no/such/compiler", "TORCHINDUCTOR_CACHE_DIR": str(Path("cache").resolve())}
    output = tiny.finish(tiny.start("train", *tiny.words("compile=true"), env=missing))
    assert "Training without compilation" in output
    assert tiny.result(tiny.only_folder())["execution"]["compiled"] is False


def test_a_compiled_run_resumes_exactly_and_opens_uncompiled(cli):
    words = tiny.words("method=erm", "compile=true")
    cli("train", *words, "runs_dir=straight")
    for runs in ("runs", "uncompiled"):
        cli("train", *words, "stop_after=5", f"runs_dir={runs}")
    cli("train", *words, "compile=auto")
    tiny.assert_same_run(tiny.only_folder(), tiny.only_folder("straight"))
    assert tiny.result(tiny.only_folder())["execution"]["compiled"] is True
    assert "Resuming at step 5" in cli("train", *words, "compile=false", "runs_dir=uncompiled").out
    losses = [
        [float(r["loss"]) for r in tiny.log_rows(tiny.only_folder(d)) if r["loss"]]
        for d in ("runs", "uncompiled")
    ]
    assert losses[1] == pytest.approx(losses[0], abs=0.1)


def test_tensorboard_shows_the_log(cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    cli("train", *tiny.words("tensorboard=true"))
    board = EventAccumulator(str(tiny.only_folder() / "tensorboard")).Reload()
    logged = [float(row["loss"]) for row in tiny.log_rows(tiny.only_folder())]
    assert [event.value for event in board.Scalars("loss")] == pytest.approx(logged, rel=1e-5)


def test_one_cycle_warms_up_and_cools_down(cli):
    """Adam's first step moves a weight by the learning rate, and `lr` is only the peak."""
    for pause, runs in ((1, "first"), (99, "before"), (100, "last")):
        words = "method=erm", "schedule=one_cycle", "steps=100", "lr=0.01", "batch_size=2"
        cli("train", *tiny.words(*words, f"stop_after={pause}", f"runs_dir={runs}"))
    first, before, last = (
        torch.load(tiny.only_folder(runs) / "checkpoint.pt")["weights"]["fc.bias"]
        for runs in ("first", "before", "last")
    )
    assert first.abs().tolist() == pytest.approx([0.01 * 0.5 / 10] * 3, rel=1e-3)
    assert 0 < (last - before).abs().max() < 3.2 * 0.01 * 0.5 / 90  # Adam's bound is √10 lr
