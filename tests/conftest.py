import contextlib
import io
import os
from typing import NamedTuple

import pytest
from hypothesis import settings

from wdro_bench.cli import main

# The tests run side by side, and the load must not choose a run's threads, and so its rounding.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def run_cli(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(word) for word in words])
    return Outcome(status, out.getvalue(), err.getvalue())


@pytest.fixture(scope="session")
def cli():
    """Run `wdro-bench` in this process, which saves importing torch again."""
    return run_cli


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test touches the user's runs or data, or the network."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WDRO_BENCH_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("WDRO_BENCH_DATA_URL", "http://127.0.0.1:9")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    import torch

    if request.param == "cpu":
        yield torch.device("cpu")
    else:
        with torch.cuda.stream(torch.cuda.Stream()):  # a graph cannot capture the default stream
            yield torch.device("cuda:0")


@pytest.fixture
def interpreted(monkeypatch):
    """Compiling gives the traced graph as it is, which takes a tenth of the time."""
    import torch

    monkeypatch.setattr(
        "torch._inductor.standalone_compile", lambda g, *_, **__: torch.no_grad()(g)
    )
    monkeypatch.setattr("wdro_bench.training.acceleration._known", {})


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
