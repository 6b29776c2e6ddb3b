"""Paths as typed, and writing that a crash or a full disk cannot leave half done."""

import os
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


def user_path(typed: str | os.PathLike[str]) -> Path:
    """Expands `~` as a shell does: `~name` stays as it is where there is no such user."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
