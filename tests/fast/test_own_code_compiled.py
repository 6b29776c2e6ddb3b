"""The user's code is compiled, and on a GPU graphed, exactly where that changes nothing."""

from pathlib import Path

import pytest
import torch

from tests import tiny
from tests.models.test_own_models import words
from wdro_bench.config.compose import compose_runs
from wdro_bench.training import acceleration

pytestmark = pytest.mark.filterwarnings("ignore:.*(weight_norm|requires_grad=True)")
SAFE = "with_dropout", "block_used_twice", "frozen_backbone", "auxiliary_head"
UNSAFE = {
    "branching_on_data": "branch on it",
    "numpy_noise": "drawn from NumPy",
    "tensor_attribute": "freeze network.seen",
    "initialised_from_data": "freeze network.ready",
    "counting_hook": "freeze a variable of Sequential or of its hook",
    "late_phase": "freeze network.calls",
    "masked_gradient_and_squeeze": "change the gradient of stem.weight",
    "weights_held_in_a_closure": "change the gradient of stem.weight",
    "max_norm": "change body.0.weight",
}


def losses(root):
    return [float(row["loss"]) for row in tiny.log_rows(tiny.only_folder(root)) if row["loss"]]


def train(cli, name, *more):
    done = cli("train", *words(f"tests.nets.{name}", "steps=6", "method.gamma=0.5", *more))
    assert done.status == 0, done.err
    return done.out


@pytest.mark.parametrize("name", [*SAFE, "checkpointed_attention_and_hard_sigmoid"])
def test_what_is_safe_trains_as_it_does_uncompiled(cli, interpreted, name):
    assert "without" not in train(cli, name, "compile=true")
    train(cli, name, "engine=reference", "runs_dir=plain")
    assert tiny.result(tiny.only_folder())["execution"]["compiled"]
    assert losses("runs") == pytest.approx(losses("plain"), rel=1e-3)


@pytest.mark.parametrize("name", UNSAFE)
def test_what_is_not_says_why_and_trains_uncompiled(cli, interpreted, name):
    assert UNSAFE[name] in train(cli, name, "compile=true")
    train(cli, name, "compile=false", "runs_dir=plain")
    tiny.assert_same_run(tiny.only_folder(), tiny.only_folder("plain"))


def test_dropout_is_really_compiled_and_resumes_exactly(cli, device):
    here = f"device={device}", "compile=true", "gpu.deterministic=true"
    for more in ["stop_after=3"], [], ["runs_dir=straight"]:
        assert "without" not in train(cli, "with_dropout", *here, *more)
    tiny.assert_same_run(tiny.only_folder(), tiny.only_folder("straight"))
    train(cli, "with_dropout", *here, "compile=false", "gpu.graphs=false", "runs_dir=plain")
    assert losses("runs") == pytest.approx(losses("plain"), rel=1e-3)
    torch.use_deterministic_algorithms(False)


@pytest.mark.cuda
def test_graphs_side_by_side_draw_their_own_dropout(cli):
    here = *words("tests.nets.with_dropout", "steps=200", "device=cuda:0"), "gpu.deterministic=true"
    assert "without" not in tiny.finish(tiny.start("sweep", *here, "seed=1,2,3,4"))
    tiny.finish(tiny.start("train", *here, "runs_dir=alone", "gpu.graphs=false"))
    tiny.assert_same_run(tiny.folders()[0], tiny.only_folder("alone"))


@pytest.mark.cuda
def test_a_branch_on_data_is_not_graphed(cli):
    assert "without CUDA graphs" in train(cli, "branching_on_data", "device=cuda:0")
    assert "without" not in train(cli, "with_dropout", "device=cuda:0")


def test_a_penalty_of_ones_own_shares_a_compilation_only_at_one_strength(cli, interpreted):
    own = "--config-dir", tiny.CHECKOUT / "docs/examples", *tiny.words("method=sparse", "steps=2")
    for more, compilations in ("seed=1", 1), ("seed=2", 1), ("method.penalty.strength=0.0021", 2):
        assert "without" not in cli("train", *own, "compile=true", more).out
        assert len(acceleration._known) == compilations


def test_a_long_run_of_own_code_compiles_by_default():
    from wdro_bench.training.engine import settle

    _, folder, *typed = words("tests.nets.with_dropout", "steps=100000", "batch_size=64")
    (config,) = compose_runs(typed, [Path(folder)])
    assert settle(config, torch.device("cpu"), 32 * 32).compiled
