"""Writing a report's files into a folder that may also hold the user's."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from wdro_bench.errors import UserError
from wdro_bench.files import replace_file

MANIFEST = "report.sha256"
"""The files of the last report, in the format of `sha256sum`."""


def write_files(out: Path, files: Mapping[str, str | bytes]) -> None:
    """Also delete the files of an earlier report that this one lacks, unless they were edited."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"cannot make the folder {out}: {error.strerror}. Choose --out.") from error
    contents = {
        name: c.encode(errors="replace") if isinstance(c, str) else c
        for name, c in sorted(files.items())
    }
    present = {path.name: path for path in out.iterdir()}
    lines = (
        present[MANIFEST].read_text(errors="replace").splitlines() if MANIFEST in present else []
    )
    earlier = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}

    for name, content in contents.items():
        if name in present and name not in earlier and present[name].read_bytes() != content:
            raise UserError(
                f"{out / name} is not from an earlier report. Move it, or choose --out."
            )
    for name in (earlier.keys() & present.keys()) - contents.keys():
        if _digest(present[name].read_bytes()) == earlier[name]:
            present[name].unlink()
    # The manifest goes first, so that an interrupted report still knows its own files.
    replace_file(out / MANIFEST, "".join(f"{_digest(c)}  {n}\n" for n, c in contents.items()))
    for name, content in contents.items():
        replace_file(out / name, content)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
