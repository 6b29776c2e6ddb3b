import contextlib
import io
from typing import NamedTuple

import pytest
from hypothesis import settings

from wdro_bench.cli import main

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
    """No test touches the user's runs or data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WDRO_BENCH_DATA", str(tmp_path / "data"))
