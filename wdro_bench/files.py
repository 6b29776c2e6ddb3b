"""Paths as typed, and writing that a crash or a full disk cannot leave half done."""

import os
import shlex
from pathlib import Path


def replace_file(path: Path, content: bytes | str) -> None:
    """Put `content` at `path` whole, or leave the old file. One writer per path at a time."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def file_in_the_way(folder: Path) -> Path | None:
    """The file, at `folder` or above it, that keeps it from being made."""
    return next((p for p in (folder, *folder.parents) if p.exists() and not p.is_dir()), None)


def user_cache() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("wdro-bench")


def pasteable(path: Path) -> str:
    return shlex.quote(str(path))


def user_path(typed: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
