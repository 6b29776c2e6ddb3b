"""Which code made a run."""

import contextlib
import functools
import platform
import subprocess
from importlib import metadata
from pathlib import Path

from wdro_bench import __version__

CHECKOUT = Path(__file__).parents[2]


@functools.cache
def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("torch", "torchvision", "numpy")}
    return {"wdro-bench": __version__, "python": platform.python_version()} | packages


@functools.cache
def commit() -> str | None:
    """The checkout's commit, with `-dirty` if its code differs. None outside a checkout."""

    def git(*words: str) -> str:
        command = ["git", "-C", str(CHECKOUT), *words]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()

    if (CHECKOUT / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            dirty = git("status", "--porcelain", "wdro_bench", "conf")
            return git("rev-parse", "HEAD") + ("-dirty" if dirty else "")
    return None
