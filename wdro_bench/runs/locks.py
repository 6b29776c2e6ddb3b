"""One trainer per run. The system frees a lock when its holder dies, so none goes stale."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path
from typing import IO

from filelock import BaseFileLock, FileLock, Timeout

from wdro_bench.errors import UserError
from wdro_bench.files import user_path
from wdro_bench.runs.folder import RunFolder

LOCK = ".lock"
ELSEWHERE = "WDRO_BENCH_LOCKS"
"""Names a folder for the locks of runs whose own file system has none."""


def lock_file(folder: Path) -> Path:
    if elsewhere := os.environ.get(ELSEWHERE):
        name = hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:32]
        return user_path(elsewhere) / f"{name}{LOCK}"
    return folder / LOCK


def try_lock(folder: RunFolder) -> BaseFileLock | None:
    """The run's lock, held, or None if someone else holds it."""
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file(folder.path))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def is_running(folder: RunFolder) -> bool:
    """Writes nothing, so it works on a read-only mount and on someone else's runs."""
    try:
        with lock_file(folder.path).open("rb") as file:
            return _is_held(file)
    except OSError:
        return False


def check_runs_dir(*folders: Path) -> None:
    """Raises a UserError unless runs can be written and locked in each folder. Creates nothing."""
    for folder in _nearest(*folders):
        try:
            tempfile.NamedTemporaryFile(dir=folder, prefix=".").close()
        except OSError as error:
            raise UserError(
                f"cannot write runs in {folder}: {error.strerror}. Choose another runs_dir, or "
                "work on a copy."
            ) from None
    for folder in _nearest(*(lock_file(folder).parent for folder in folders)):
        try:
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as file:
                _is_held(file)
        except OSError as error:
            # filelock would use a marker file instead, which outlives a worker that is killed.
            raise UserError(
                f"cannot lock files in {folder} (flock: {error.strerror}). Choose another "
                f"runs_dir, or set {ELSEWHERE} to a local folder and give each run to one machine."
            ) from None


def _nearest(*folders: Path) -> set[Path]:
    """Each folder, or the one that it would be made in."""
    lines = ((folder, *folder.parents) for folder in map(Path.absolute, folders))
    return {next(filter(os.path.exists, line)) for line in lines}


def _is_held(file: IO[bytes]) -> bool:
    """Asks the system itself, as filelock cannot without writing."""
    try:
        if sys.platform == "win32":
            os.read(file.fileno(), 1)  # its locks are mandatory
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return True
    return False
