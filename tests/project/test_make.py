"""The Make targets, in a copy of the checkout's Makefile and scripts."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")
PUBLISHED = sorted(
    path.name
    for path in (tiny.CHECKOUT / "results").iterdir()
    if (path / "runs").is_dir() or path.name == "theory"
)
TUNE = Path("results/tune")


@pytest.fixture(autouse=True)
def checkout():
    shutil.copy(tiny.CHECKOUT / "Makefile", ".")
    shutil.copytree(tiny.CHECKOUT / "scripts", "scripts")
    (TUNE / "runs/earlier").mkdir(parents=True)
    (TUNE / "runs/earlier/run.json").write_text("an earlier run")


def make(*words):
    """With this Python as the one that is installed."""
    return subprocess.run(
        ["make", "--old-file=.venv/.installed", f"BIN={Path(sys.executable).parent}", *words],
        env=os.environ | {"PYTHONPATH": str(tiny.CHECKOUT), "MAKEFLAGS": ""},
        capture_output=True,
        text=True,
    )


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stored_runs():
    shutil.copytree(tiny.CHECKOUT / "tests/report/stored_sweep/runs", "runs/tune")
    return sorted(Path("runs/tune").iterdir())


def test_only_the_unpublished_targets_name_a_folder_of_results():
    for target in PUBLISHED:
        planned = make("--dry-run", target)
        assert planned.returncode == 0 and "results" not in planned.stdout, target
        assert make("--dry-run", "publish", f"NAME={target}").returncode == 0
    for target in ("demo", "smoke", "tables", "table2", "table3"):
        assert f"--out results/{target} " in make("--dry-run", target).stdout


def test_a_target_leaves_the_published_folder_until_publishing_replaces_it(cli):
    before = contents("results")
    words = tiny.words(
        "steps=1", "train_size=all", "validation_size=15", "seed=1", "method.gamma=1"
    )
    assert cli("train", "experiment=tune", *words, "runs_dir=runs/tune").status == 0
    assert make("tune", f"ARGS={' '.join(words)}", "REPORT=--no-figures").returncode == 0
    assert contents("results") == before
    assert make("publish", "NAME=tune", "REPORT=--no-figures").returncode == 0
    after = contents(TUNE)
    assert after["table2.md"] == Path("runs/tune/report/table2.md").read_bytes()
    assert contents(TUNE / "runs") == {
        name: content
        for name, content in contents("runs/tune").items()
        if not name.startswith("report/") and not name.endswith(("checkpoint.pt", ".lock"))
    }
    assert list(Path("results").iterdir()) == [TUNE]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "NAME must be one of"),
        (["NAME=.."], "NAME must be one of"),
        (["NAME=tune", "ARGS=seed=1"], "only a runs_dir"),
        (["NAME=tune", "ARGS=runs_dir=nowhere"], "Run make tune first"),
        (["NAME=tune", "ARGS=runs_dir=results/tune/runs"], "is damaged"),
        (["NAME=tune", "REPORT=--no-such-option"], "unrecognized"),
    ],
)
def test_a_refused_publication_changes_nothing(words, said):
    stored_runs()
    before = contents("results")
    outcome = make("publish", *words)
    assert outcome.returncode == 2 and said in outcome.stderr
    assert contents("results") == before


def test_the_old_folder_survives_a_failure_between_the_two_renames(monkeypatch):
    stored_runs()
    before, rename = contents("results"), Path.rename

    def failing(path, target):
        if path.name.endswith("new"):
            raise OSError("the disk has gone")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", failing)
    monkeypatch.setattr(sys, "argv", ["publish.py", str(TUNE), "runs/tune", "--as-is"])
    assert runpy.run_path("scripts/publish.py")["main"]() == 1
    assert contents("results") == before


BACKEND = """
import zipfile
def build_editable(folder, *_, **__):
    with zipfile.ZipFile(f"{folder}/toy-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("toy.py", "")
        wheel.writestr("toy-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: toy\\nVersion: 1")
        wheel.writestr("toy-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("toy-1.dist-info/RECORD", "")
    return "toy-1-py3-none-any.whl"
"""


@pytest.mark.parametrize("missing", [["ensurepip"], ["ensurepip", "pip"]])
def test_setting_up_with_a_python_that_has_no_ensurepip(missing):
    """Installs a toy project, which needs nothing from the network."""
    Path("backend.py").write_text(BACKEND)
    Path("pyproject.toml").write_text(
        '# "torch>=99"\n[build-system]\nrequires=[]\nbuild-backend="backend"\nbackend-path=["."]'
    )
    program = (
        f"import runpy, sys; sys.modules |= dict.fromkeys({missing}); "
        "runpy.run_path('scripts/setup_env.py', run_name='__main__')"
    )
    offline = os.environ | {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=offline, capture_output=True, text=True
    )
    if "pip" in missing:
        assert "python3-venv" in done.stderr and not Path(".venv").exists()
    else:
        assert done.returncode == 0, done.stderr
        subprocess.run([".venv/bin/python", "-c", "import toy"], check=True)
        assert not Path(".venv/bin/pip").exists()
