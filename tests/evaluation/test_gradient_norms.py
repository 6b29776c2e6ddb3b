"""What a run measures on its way: the authors' gradient norms, and a fair sample of the classes."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import tiny
from tests.training.test_golden import CASES, arrays, assert_near, network
from wdro_bench.data import Source, load
from wdro_bench.evaluation import training_norms
from wdro_bench.models import WideResNet
from wdro_bench.objective import Mixup, Objective
from wdro_bench.seeds import stream


@pytest.mark.parametrize("method", ["erm", "wdro", "mixup", "wdro_mix"])
def test_the_measure_is_that_of_the_authors_code(method, monkeypatch):
    case = dict(np.load(CASES[0]))
    config, final = json.loads(str(case["config"])), arrays(case, f"{method}/final/")
    mixup = Mixup() if "mix" in method else None
    monkeypatch.setattr(Mixup, "draw", lambda *_: case["eval_mix_draw"])
    monkeypatch.setattr(training_norms, "to_input", lambda x: x)  # these are inputs already
    smoothing = config["methods"][method]["smoothing"]
    objective = Objective(len(final["fc.bias"]), perturbation=mixup, smoothing=smoothing)
    batch = case["eval_x"], case["eval_y"].astype(np.int64)
    norms = training_norms.training_norms(
        network(config, final, final), objective, *batch, 64, None
    )
    assert_near(torch.tensor(norms), torch.tensor(case[f"{method}/input_grad_linf"]), 2e-2, "norms")


@pytest.mark.parametrize(("method", "smoothing"), [("wdro", 0.001), ("mixup", 0)])
def test_a_run_stores_what_a_plain_loop_computes(cli, method, smoothing):
    settings = "dataset=shapes model=wrn10_1 train_size=200 steps=1 noise=0.01 device=cpu"
    assert cli("train", *settings.split(), f"method={method}").status == 0
    saved, data = torch.load(tiny.only_folder() / "checkpoint.pt"), load(Source("shapes"))
    model = WideResNet(10, 3, 10, [16, 32, 64])
    model.load_state_dict(saved["weights"], strict=False)
    images = torch.tensor(data.test_images).permute(0, 3, 1, 2).contiguous() / 127.5 - 1
    targets, rng, norms = F.one_hot(torch.tensor(data.test_labels)).float(), stream(1, "probe"), []
    for x, y in zip(images.split(64), targets.split(64), strict=True):
        if method == "mixup":
            share = torch.tensor(rng.beta(0.5, 0.5, len(x))).float()
            share = torch.maximum(share, 1 - share)[:, None]
            x = share[..., None, None] * x + (1 - share[..., None, None]) * x.flip(0)
            y = share * y + (1 - share) * y.flip(0)
        x = x.clone().requires_grad_()
        F.cross_entropy(model(x), y, reduction="sum", label_smoothing=smoothing).backward()
        norms.append(x.grad.abs().amax((1, 2, 3)))
    stored = torch.tensor(np.load(tiny.only_folder() / "gradients.npz")["training_final_norms"])
    assert_near(stored, torch.cat(norms), 1e-2, "norms")


def test_a_test_set_that_is_sorted_by_class_is_probed_across_its_classes(cli):
    """The model always answers class 0, which is the first half of the test set."""
    Path("model").mkdir()
    Path("model/first.yaml").write_text("_target_: always_first.Net")
    Path("always_first.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self): super().__init__(192, 3)\n"
        "    def forward(self, x): return super().forward(x.flatten(1)) + torch.tensor([9, 0, 0])\n"
    )
    tiny.write_data("tiny.npz")
    images = np.random.default_rng(1).integers(0, 256, (1000, 8, 8, 3), dtype=np.uint8)
    test = {"x_test": images, "y_test": np.repeat([0, 1, 2], [500, 300, 200])}
    np.savez("tiny.npz", **dict(np.load("tiny.npz")) | test)
    cli("train", "--config-dir", ".", *tiny.words("model=first", "steps=3", "lr=1e-6"))
    curve = [(r["test_images"], r["accuracy"]) for r in tiny.log_rows(tiny.only_folder())]
    assert curve == [("250", "50"), ("250", "50"), ("1000", "50")]
    norms = np.load(tiny.only_folder() / "gradients.npz")["norms"]
    assert norms[0] == pytest.approx(norms[-1], rel=1e-2)  # the same images at each step
