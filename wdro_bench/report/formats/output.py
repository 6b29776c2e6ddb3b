"""Writing a report's files into a folder that may also hold the user's."""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from filelock import FileLock

from wdro_bench.errors import RunError, UserError
from wdro_bench.files import replace_file
from wdro_bench.runs.locks import lock_file

MANIFEST = "report.sha256"
"""The files of the last report, in the format of `sha256sum`."""

Entry = tuple[str, str]
"""A file's name, and the digest of what we wrote into it."""


def write_files(out: Path, files: Mapping[str, str | bytes]) -> dict[str, str]:
    """A file that was edited by hand stays. Gives the names of those, and of our version of each.

    Also deletes the unedited files of an earlier report that this one lacks.
    """
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"cannot make the folder {out}: {error.strerror}. Choose --out.") from error
    contents = {
        name: c.encode(errors="replace") if isinstance(c, str) else c
        for name, c in sorted(files.items())
    }
    try:
        with FileLock(lock_file(out)):
            return _write(out, contents)
    except OSError as error:
        raise RunError(str(error)) from error


def _write(out: Path, contents: dict[str, bytes]) -> dict[str, str]:
    present = {path.name: path for path in out.iterdir()}
    lines = (
        present[MANIFEST].read_text(errors="replace").splitlines() if MANIFEST in present else []
    )
    earlier = {(name, digest) for digest, _, name in (line.partition("  ") for line in lines)}
    listed = {name for name, _ in earlier} & present.keys()
    unedited = {name for name in listed if (name, _digest(present[name].read_bytes())) in earlier}

    def is_free(name: str, content: bytes) -> bool:
        return name not in present or name in unedited or present[name].read_bytes() == content

    placed, beside = {}, {}
    for name, content in contents.items():
        place = name
        while not is_free(place, content):
            if place not in listed:
                raise UserError(
                    f"{out / place} is not from an earlier report. Move it, or choose --out."
                )
            place = beside[name] = f"{Path(place).stem}.new{Path(place).suffix}"
        placed[place] = content
    edited = {entry for entry in earlier if entry[0] in listed - unedited - placed.keys()}
    ours = {(name, _digest(content)) for name, content in placed.items()}
    # Both are listed meanwhile, so that an interrupted report still knows its own files.
    _list(out, earlier | ours)
    for name in unedited - placed.keys():
        present[name].unlink()
    for name, content in placed.items():
        replace_file(out / name, content)
    _list(out, edited | ours)
    return beside


def _list(out: Path, entries: Iterable[Entry]) -> None:
    replace_file(out / MANIFEST, "".join(f"{digest}  {name}\n" for name, digest in sorted(entries)))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
