"""A researcher's own classes: the usual mistakes, and editing them between runs."""

import sys
from pathlib import Path

import pytest

import wdro_bench
from tests import tiny
from tests.fake_runs import read_table
from wdro_bench.config.compose import compose_runs
from wdro_bench.config.targets import read_source
from wdro_bench.launch.plan import plan
from wdro_bench.launch.worker import Worker
from wdro_bench.training.signals import Stop

HEAD = "import torch\nfrom wdro_bench.objective import Penalty, Perturbation\n"
CLASSES = {
    "penalty": "class Mine(Penalty):\n def forward(self, g):\n  return ",
    "perturbation": "class Mine(Perturbation):\n def forward(self, model, x, y, draws):\n  return ",
    "model": "class Mine(torch.nn.Module):\n def forward(self, x):\n  return ",
}


@pytest.fixture(autouse=True)
def fresh_import(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    forget()


def forget():
    sys.modules.pop("idea", None)
    read_source.cache_clear()


def write_idea(role, body):
    """Gives the words that train with it."""
    Path("idea.py").write_text(f"{HEAD}{CLASSES[role]}{body}\n")
    forget()
    group = "model" if role == "model" else "method"
    Path("mine", group).mkdir(parents=True, exist_ok=True)
    text = "_target_: idea.Mine"
    text = text if role == "model" else f"defaults: [erm, _self_]\n{role}: {{{text}}}"
    Path("mine", group, "idea.yaml").write_text(text)
    return "--config-dir", "mine", *tiny.words(f"{group}=idea", "steps=2")


@pytest.mark.parametrize(
    ("role", "body", "message"),
    [
        ("penalty", "g.detach().abs().sum()", "would train nothing"),
        ("penalty", "g.abs().sum((1, 2, 3))", "gave shape [2], not a tensor of shape []"),
        ("penalty", "g.abs().sum().item()", "gave float"),
        ("penalty", "g.sum()\n def __init__(self): pass", "super().__init__()"),
        ("perturbation", "x", "not images and class probabilities"),
        ("perturbation", "x, y.argmax(1)", "and shape [2], not"),
        ("perturbation", "torch.autograd.grad(model(x).sum(), x)", "torch.enable_grad()"),
        ("model", "x.mean((2, 3)).softmax(1)", "Leave out the final softmax"),
        ("model", "x.mean(2)", "not logits of shape [2, 3]"),
    ],
)
def test_mistakes_are_named_before_anything_trains(cli, role, body, message):
    status, _, err = cli("train", *write_idea(role, body))
    assert status == 2 and "idea.Mine" in err and message in err
    assert not tiny.folders()


def test_a_perturbation_in_place_logs_its_size(cli):
    assert cli("train", *write_idea("perturbation", "x.add_(0.5), y")).status == 0
    size = float(tiny.log_rows(tiny.only_folder())[0]["perturbation_size"])
    assert size == pytest.approx(0.5 * (8 * 8 * 3) ** 0.5, rel=1e-4)


def test_an_edit_makes_new_runs_which_the_report_keeps_apart(cli):
    for body, smoothings in (("g.abs().sum()", (0.1, 0.2)), ("g.abs().mean()", (0.2,))):
        words = write_idea("penalty", body)
        for smoothing in smoothings:
            cli("train", *words, "validation_size=9", f"method.smoothing={smoothing}")
    copies = sorted((f / "method.penalty-idea.py.txt").read_text() for f in tiny.folders())
    assert ["mean()" in copy for copy in copies] == [True, False, False]
    assert "idea.Mine changed between runs" in cli("report").out
    assert Path("runs/report/figure1.png").exists()
    rows = read_table(Path("runs/report"), "tuning")
    chosen = [row["method.penalty.source_digest"] for row in rows if row["chosen"] == "true"]
    assert sorted(chosen) == sorted({row["method.penalty.source_digest"] for row in rows})
    assert len(chosen) == 2 and all(chosen)
    with pytest.warns(UserWarning, match="changed between runs"):
        wdro_bench.load_results("runs")
    assert "changed" not in cli("report", "--no-figures", "method=idea(smoothing=0.1*").out


def test_a_worker_refuses_code_that_was_edited_after_the_plan():
    _, folder, *words = write_idea("penalty", "g.abs().sum()")
    jobs, events = plan(compose_runs(words, [Path(folder)])), []
    write_idea("penalty", "g.abs().mean()")
    Worker(jobs, "cpu", 1, events.append, Stop()).run()
    assert events[-1].kind == "failed" and "idea.py was edited" in events[-1].text
    assert not tiny.folders()
