"""Runs on file systems that cannot be locked or written."""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests import tiny
from wdro_bench.errors import UserError
from wdro_bench.runs.folder import RunFolder
from wdro_bench.runs.locks import check_runs_dir, try_lock

MOUNT = 'mount --bind runs runs && mount -o remount,bind,ro runs && exec "$@"'


def read_only(*command):
    """Runs a command that sees runs/ as a read-only mount."""
    inside = "unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, "sh"
    if subprocess.run(["sh", "-c", '"$@"', "sh", *inside, "true"]).returncode:
        pytest.skip("cannot mount here")
    environment = os.environ | {"PYTHONPATH": str(tiny.CHECKOUT)}
    return subprocess.run([*inside, *command], env=environment, capture_output=True, text=True)


def test_status_on_a_read_only_mount_tells_running_from_stopped(cli):
    for seed in (1, 2):
        cli("train", *tiny.words("stop_after=1", f"seed={seed}"))
    with try_lock(RunFolder(tiny.folders()[0])):
        outcome = read_only(sys.executable, "-m", "wdro_bench", "status")
    assert outcome.returncode == 0 and "1 running, 1 stopped" in outcome.stdout


def test_a_read_only_runs_dir_is_refused():
    Path("runs").mkdir()
    program = "from wdro_bench.runs.locks import *; check_runs_dir(Path('runs/new'))"
    err = read_only(sys.executable, "-c", program).stderr
    assert "UserError: cannot write runs" in err and "Read-only file system" in err


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_runs_are_refused_unless_their_locks_are_elsewhere(cli, monkeypatch, code):
    flock = fcntl.flock

    def lacking(file, how):
        descriptor = file if isinstance(file, int) else file.fileno()
        if any(os.path.samestat(os.fstat(descriptor), p.stat()) for p in Path("runs").rglob("*")):
            raise OSError(code, os.strerror(code))
        flock(file, how)

    Path("runs").mkdir()
    monkeypatch.setattr(fcntl, "flock", lacking)
    with pytest.raises(UserError, match=r"cannot lock files.*WDRO_BENCH_LOCKS"):
        check_runs_dir(Path("runs/new"))
    monkeypatch.setenv("WDRO_BENCH_LOCKS", "local/locks")
    check_runs_dir(Path("runs/new"))
    assert not any(Path("runs").iterdir())
    assert cli("train", *tiny.words("stop_after=1")).status == 0
    with try_lock(RunFolder(tiny.only_folder())):
        assert "1 running" in cli("status", Path("runs").absolute()).out
    assert "1 stopped" in cli("status").out
    assert not list(Path("runs").rglob(".lock"))
