"""More tests of finished runs, and taking their models away."""

import itertools
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import nn

import wdro_bench
from tests import tiny
from wdro_bench.config.registry import built_ins
from wdro_bench.evaluation.conditions import with_measurement
from wdro_bench.evaluation.evaluator import Evaluator
from wdro_bench.evaluation.worst_case import worst_case
from wdro_bench.models.wrappers import MedianFilter
from wdro_bench.records import Condition

CPU = torch.device("cpu")


def searched(name, evaluator, images, labels, level):
    offered = {"images": images, "labels": labels, "level": level, "rng": np.random.default_rng(0)}
    return built_ins("shift")[name].call(evaluator=evaluator, **offered)


@pytest.fixture
def linear():
    """A binary linear model, mid-grey images (so no bound is met), their labels and margins."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, 2, bias=False)).requires_grad_(False)
    rng = np.random.default_rng(0)
    images, labels = rng.integers(90, 166, (200, 4, 4, 3), dtype=np.uint8), rng.integers(0, 2, 200)
    theta = (model[1].weight[1] - model[1].weight[0]).double().numpy()
    inputs = images.transpose(0, 3, 1, 2).reshape(200, -1) / 127.5 - 1
    return Evaluator(model, CPU), images, labels, theta, (2 * labels - 1) * (inputs @ theta)


@pytest.mark.parametrize(
    ("name", "size", "dual"),
    [("fgsm_linf", 0.01, 1), ("pgd_linf", 0.01, 1), ("fgsm_l2", 0.05, 2), ("pgd_l2", 0.05, 2)],
)
def test_attacks_reach_a_linear_models_exact_worst_case(linear, name, size, dual):
    evaluator, images, labels, theta, margins = linear
    scores = searched(name, evaluator, images, labels, size)
    worst = margins - 2 * size * np.linalg.norm(theta, dual)
    # From a random start on the sphere, ℓ2 steps only approach the best direction.
    tolerance = 5e-3 if name == "pgd_l2" else 1e-5
    assert scores.losses == pytest.approx(np.logaddexp(0, -worst), abs=tolerance)
    assert np.all(scores.losses <= np.logaddexp(0, -worst) + 1e-5)


def test_the_worst_shift_of_a_linear_model(linear):
    from scipy.optimize import NonlinearConstraint, minimize

    evaluator, images, labels, theta, margins = linear
    images, labels, margins, length = images[:20], labels[:20], margins[:20], np.linalg.norm(theta)
    scores = worst_case(evaluator, images, labels, 1)
    predicted = scores.predicted_loss
    slopes = length / (1 + np.exp(margins))
    assert predicted == pytest.approx(
        np.logaddexp(0, -margins).mean() + math.sqrt(np.mean(slopes**2))
    )
    best = minimize(
        lambda moves: -np.logaddexp(0, length * moves - margins).mean(),
        np.ones(20),
        constraints=NonlinearConstraint(lambda moves: np.mean(moves**2), 0, 1),
        tol=1e-12,
    )
    assert -best.fun - 1e-4 <= scores.losses.mean() <= -best.fun + 1e-6


def test_evaluate_adds_conditions_once(cli):
    cli("train", *tiny.words("steps=40", "lr=0.01"))
    folder = tiny.only_folder()
    before = tiny.result(folder)
    asked = "noise=10%", "gaussian=0.1,0.2", "blur=1", "pgd_linf=100/255", "worst_case=0.01"
    assert cli("evaluate", "runs", *asked).status == 0
    after = tiny.result(folder)
    found = {(m["condition"]["shift"], m["condition"]["level"]): m for m in after["measurements"]}
    assert after["measurements"][:4] == before["measurements"]
    assert len(found) == len(after["measurements"]) == 10
    assert "0.1" in after["accuracy"]
    assert found["pgd_linf", 0.392157]["accuracy"] < 40 < after["accuracy"]["0"]
    clean, worst = found["salt_pepper", 0]["loss"], found["worst_case", 0.01]
    assert worst["loss"] - clean == pytest.approx(worst["predicted_loss"] - clean, rel=0.1)
    assert "Already done" in cli("evaluate", folder, *asked).out


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("gausian=0.1", "Did you mean 'gaussian'"),
        ("steps=5", "not one"),
        ("pgd_linf=8", "2/255"),
        ("blur=much", "blur=much"),
        ("cifar_c=6", "1 to 5"),
        ("cifar_c.fug=1", "Did you mean 'fog'"),
        ("cifar_c.fog=1", "cifar10 and cifar100"),
        ("dataset.path=other.npz", "not what these runs trained on"),
    ],
)
def test_evaluate_names_bad_conditions(cli, typed, said):
    cli("train", *tiny.words("steps=1"))
    tiny.write_data("other.npz", seed=5)
    status, _, err = cli("evaluate", "runs", "noise=0.3", typed)
    assert status == 2 and said in err


@pytest.mark.parametrize("method", ["wdro", "erm_median"])
def test_a_loaded_model_has_the_stored_accuracy_and_gradient_norms(cli, method):
    cli("train", *tiny.words(f"method={method}"))
    folder, data = tiny.only_folder(), np.load("tiny.npz")
    model, labels = wdro_bench.load_model(folder), torch.tensor(data["y_test"])
    images = (torch.tensor(data["x_test"]).permute(0, 3, 1, 2) / 255).requires_grad_()
    logits = model(images)
    clean = tiny.result(folder)["measurements"][0]
    assert 100 * (logits.argmax(1) == labels).double().mean() == pytest.approx(clean["accuracy"])
    assert F.cross_entropy(logits, labels).item() == pytest.approx(clean["loss"], rel=1e-4)
    F.cross_entropy(logits, labels, reduction="sum").backward()
    stored = np.load(folder / "gradients.npz")["final_norms"]
    assert images.grad.abs().amax((1, 2, 3)).numpy() / 2 == pytest.approx(stored, rel=1e-2)


def test_a_run_folder_cannot_run_code(cli):
    cli("train", *tiny.words("steps=1"))
    path = tiny.only_folder() / "result.json"
    trap = '"_target_": "os.mkdir", "path": "sprung"'
    path.write_text(path.read_text().replace('"architecture": "wide_resnet"', trap))
    status, _, err = cli("evaluate", "runs", "noise=0.3")
    assert status == 2 and "--trust" in err
    with pytest.raises(ValueError, match="trust=True"):
        wdro_bench.load_model("runs")
    assert not Path("sprung").exists()


def test_the_median_filter_is_scipys():
    images = torch.rand(2, 3, 6, 5, generator=torch.manual_seed(0))
    expected = ndimage.median_filter(images.numpy(), (1, 1, 3, 3), mode="mirror")
    assert np.array_equal(MedianFilter()(images).numpy(), expected)


@pytest.mark.parametrize("name", ["fgsm_linf", "pgd_linf", "fgsm_l2", "pgd_l2", "worst_case"])
def test_attacks_are_not_blinded_by_a_saturated_loss(linear, name):
    evaluator, images, labels, theta, margins = linear
    evaluator.model[1].weight.mul_(1e5)
    images, labels, margins = (array[margins > 0.02] for array in (images, labels, margins))
    size, dual = (0.03, 1) if "linf" in name else (0.15, 2)
    if name == "worst_case":
        scores = worst_case(evaluator, images, labels, 2 * size)
    else:
        scores = searched(name, evaluator, images, labels, size)
    exact = 100 * np.mean(margins > 2 * size * np.linalg.norm(theta, dual))
    assert 0 < exact < 70 and scores.accuracy == pytest.approx(exact, abs=2 * (name == "pgd_l2"))


class Bump(nn.Module):
    """Wrong only while the mean pixel is within a narrow band, which a long step jumps over."""

    def forward(self, x):
        wrong = 0.1 - (x.mean((1, 2, 3)) - 0.2).abs()
        return torch.stack([torch.zeros_like(wrong), wrong], 1)


@pytest.mark.parametrize("sizes", list(itertools.permutations([0.01, 0.1, 0.4])))
def test_a_larger_attack_never_reports_a_higher_accuracy(sizes):
    evaluator, measured = Evaluator(Bump(), CPU), []
    images = np.full((4, 2, 2, 1), 128, np.uint8)
    images[0] = 153  # wrong already, and right after any long step
    for size in sizes:
        scores = searched("fgsm_linf", evaluator, images, np.zeros(4, np.int64), size)
        new = scores.measurement(Condition(shift="fgsm_linf", level=size))
        measured = with_measurement(measured, new)
    assert {m.condition.level: m.accuracy for m in measured} == {0.01: 75, 0.1: 0, 0.4: 0}


@pytest.mark.parametrize("other", [["stop_after=3"], ["precision=auto", "compile=false"]])
def test_a_result_beside_another_checkpoint_is_refused(cli, other, monkeypatch):
    """One from earlier in the run, and one from the same run on hardware that rounds otherwise."""
    for runs, more, bfloat16 in ("runs", [], False), ("other", other, True):
        monkeypatch.setattr("wdro_bench.training.engine.has_bfloat16", lambda _, b=bfloat16: b)
        cli("train", *tiny.words("steps=4", f"runs_dir={runs}", *more))
    shutil.copy(tiny.only_folder("other") / "checkpoint.pt", tiny.only_folder())
    before = tiny.result(tiny.only_folder())
    status, _, err = cli("evaluate", "runs", "blur=1")
    assert status == 1 and "is not the one that the result" in err
    with pytest.raises(RuntimeError, match="is not the one"):
        wdro_bench.load_model("runs")
    assert tiny.result(tiny.only_folder()) == before


def test_what_evaluate_measured_outlives_a_lost_result(cli):
    cli("train", *tiny.words("steps=2"))
    cli("evaluate", "runs", "blur=1", "fgsm_linf=0.1")
    before = tiny.result(tiny.only_folder())["measurements"]
    (tiny.only_folder() / "result.json").unlink()
    cli("train", *tiny.words("steps=2"))
    assert tiny.result(tiny.only_folder())["measurements"] == before and len(before) == 6


@pytest.mark.parametrize("copy", ["runs/a", "runs/z"])
def test_of_two_copies_the_one_with_its_checkpoint_is_used(cli, copy):
    cli("train", *tiny.words("steps=2"))
    shutil.copytree(tiny.only_folder(), copy, ignore=shutil.ignore_patterns("checkpoint.pt"))
    status, out, _ = cli("train", *tiny.words("steps=2", "noise=8%"))
    assert status == 0 and "8% noise" in out
