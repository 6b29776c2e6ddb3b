"""One trainer per run. The system frees a lock when its holder dies, so none goes stale."""

from filelock import BaseFileLock, FileLock, Timeout

from wdro_bench.runs.folder import RunFolder

LOCK = ".lock"


def try_lock(folder: RunFolder) -> BaseFileLock | None:
    """The run's lock, held, or None if someone else holds it."""
    folder.path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.path / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def is_running(folder: RunFolder) -> bool:
    if not (folder.path / LOCK).exists():
        return False
    try:
        lock = try_lock(folder)
    except PermissionError:  # someone else's runs, which we may only read
        return False
    if lock:
        lock.release()
    return lock is None
