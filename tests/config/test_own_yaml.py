"""Every line of a user's YAML takes effect, or is refused."""

import sys
from pathlib import Path

import pytest
import yaml

FAST = "defaults: [override /recipe: fast]\n"


@pytest.fixture
def composed(cli, monkeypatch):
    """The configs of a sweep of experiment=mine, or the message that refuses it."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def compose(text, *words, **others):
        for name, content in {"experiment/mine": text, **others}.items():
            file = Path("own", f"{name}.yaml")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, err = cli("sweep", "-cd", "own", "experiment=mine", *words, "--cfg", "job")
        assert status == (2 if err else 0)
        return err or list(yaml.safe_load_all(out))

    return compose


def sweeping(*lines):
    return "hydra:\n sweeper:\n  params:\n" + "".join(f"   {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("text", "typed", "expected"),
    [
        (FAST + "lr: 0.001", "", [("fast(lr=0.001)", 0.001, 128)]),
        (FAST + "lr: 0.002\nbatch_size: 64", "", [("fast(batch_size=64,lr=0.002)", 0.002, 64)]),
        (
            FAST + "lr: 0.001",
            "recipe=fast,paper",
            [("fast(lr=0.001)", 0.001, 128), ("paper", 0.002, 64)],
        ),
        (FAST + "lr: 0.001", "lr=0.5", [("fast(lr=0.5)", 0.5, 128)]),
        ("lr: 0.001", "recipe=fast,paper", [("fast", 0.03, 128), ("paper", 0.001, 64)]),
        (
            "defaults: [demo, override /recipe: fast]",
            "seed=1 method=erm",
            [("fast(batch_size=32,lr=0.005)", 0.005, 32)],
        ),
        (
            "lr: 0.001\n" + sweeping("recipe: paper,fast"),
            "",
            [("paper", 0.001, 64), ("fast(lr=0.001)", 0.001, 128)],
        ),
        (
            "lr: 0.001\n" + sweeping("recipe: paper,fast"),
            "recipe=fast",
            [("fast(lr=0.001)", 0.001, 128)],
        ),
    ],
)
def test_an_experiment_adjusts_its_own_recipe_and_yields_to_another(
    composed, text, typed, expected
):
    configs = composed(text, *typed.split())
    assert [(one["recipe"], one["lr"], one["batch_size"]) for one in configs] == expected


@pytest.mark.parametrize(
    ("start", "encoding"),
    [
        ("", "utf-8"),
        ("# Essai n° 2\n# @package _global_\n", "utf-8"),
        ("# @author Ada Lovelace\n", "utf-8"),
        ("---\n# @package _global_\n", "utf-8"),
        ("# @package _global_\r\n", "utf-8-sig"),
        ("# @package _global_\r\n", "utf-16"),
    ],
)
def test_an_experiment_needs_no_package_line(composed, start, encoding):
    text = start + "defaults: [override /model: wrn16_1]\nsteps: 7\n" + sweeping("seed: 4,5")
    configs = composed(text.encode(encoding))
    assert [(c["model"]["depth"], c["steps"], c["seed"]) for c in configs] == [
        (16, 7, 4),
        (16, 7, 5),
    ]


def test_another_files_package_line_counts_after_a_comment(composed):
    method = (
        "\ufeff# Longer\n# @package _global_\nsteps: 9\nmethod: {weight_decay: 0, smoothing: 0}"
    )
    (config,) = composed("seed: 2", "method=long", **{"method/long": method})
    assert config["steps"] == 9


def test_an_experiment_that_extends_another_fixes_what_that_one_sweeps(composed):
    configs = composed("defaults: [table2, override /dataset: cifar100]\ntrain_size: 5000\nseed: 9")
    assert [(c["dataset"]["name"], c["train_size"], c["seed"]) for c in configs] == [
        ("cifar100", 5000, 9)
    ] * 4
    assert [c["seed"] for c in composed("seed: 9\n" + sweeping("seed: 1,2"))] == [1, 2]


def test_a_sweep_takes_yaml_lists_and_tildes(composed):
    lines = "noise_seed: [null, 3]", "dataset.path: [/a.npz, '/b,c.npz']", "dataset: own"
    configs = composed(sweeping(*lines, "method.penalty: none", "~method.gamma: any"))
    assert [(c["noise_seed"], c["dataset"]["path"]) for c in configs] == [
        (seed, path) for seed in (None, 3) for path in ("/a.npz", "/b,c.npz")
    ]
    assert "gamma" not in configs[0]["method"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("recipe: fast", "override /recipe: fast"),
        ("method: {label: Ours}", "file's name"),
        ("dataset: {path: mine.npz}", "override /dataset: own"),
        ("launcher: {partition: gpu}", "goes with launcher=slurm"),
        ("hydra: {sweep: {dir: elsewhere}}", "hydra.sweep.dir would have no effect"),
        ("defaults: [override /hydra/launcher: basic]", "hydra/launcher would have no effect"),
        ("defaults: [override /method: [erm, wdro]]", "one file of each kind"),
        (sweeping("experiment: cpu,cpu100"), "cannot sweep experiments"),
        ("steps: 5\nseed: 010", "line 2: YAML reads 010 as 8"),
        ("launcher: {sbatch: {time: 12:00:00}}", "reads 12:00:00 as 43200"),
        ("steps: 5\ntrain_size:\nseed: 2", "line 2 has no value"),
        ("# Nothing yet", "it is empty"),
        ("- steps: 5", "key: value"),
        ("5", "mine.yaml"),
    ],
)
def test_what_would_be_ignored_or_misread_is_refused(composed, text, said):
    assert said in composed(text)


def test_a_config_yaml_of_ones_own_is_not_passed_over(composed):
    assert "config.yaml would not be read" in composed("seed: 2", config="steps: 5")
