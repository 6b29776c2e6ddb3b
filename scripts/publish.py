"""Replace a published folder: publish.py FOLDER RUNS [options of report], or FOLDER FILES --as-is.

The new folder is made whole beside the old one before it takes that one's place.
"""

import argparse
import contextlib
import io
import shutil
import sys
from pathlib import Path

from wdro_bench import cli
from wdro_bench.errors import UserError
from wdro_bench.files import user_path
from wdro_bench.runs.folder import find_runs
from wdro_bench.runs.status import status_of


def copy_runs(root: Path, copy: Path) -> None:
    """The records from which the report can be rebuilt."""
    if not (folders := find_runs(root)):
        raise UserError(f"there are no runs in {root}")
    for folder in folders:
        if (state := status_of(folder).state) not in ("finished", "stopped"):
            raise UserError(f"{folder.path} is {state}. Finish that run, or move it away.")
        ignore = shutil.ignore_patterns(folder.checkpoint.name, ".*")
        shutil.copytree(folder.path, copy / folder.path.relative_to(root), ignore=ignore)


def publish(folder: Path, source: Path, options: list[str], *, as_is: bool) -> int:
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))

    def tidy() -> None:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for spare in (new, old):
            shutil.rmtree(spare, ignore_errors=True)

    tidy()  # after a publication that was killed
    if checkpoint := next(folder.rglob("checkpoint.pt"), None):
        raise UserError(f"{checkpoint} would be lost. Move its run out of {folder}.")
    if not source.is_dir():
        raise UserError(f"there is no {source}. Run make {folder.name} first.")
    try:
        if as_is:
            shutil.copytree(source, new)
        else:
            copy_runs(source, new / "runs")
            with contextlib.redirect_stdout(io.StringIO()):  # it would name the passing folder
                status = cli.main(["report", str(new / "runs"), "--out", str(new), *options])
            if status:
                return status
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        tidy()
    print(f"Published {source} as {folder}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("source", type=user_path)
    parser.add_argument("--as-is", action="store_true", help="copy the files, and make no report")
    args, options = parser.parse_known_args()
    try:
        return publish(args.folder, args.source, options, as_is=args.as_is)
    except (UserError, OSError) as error:
        print(f"Not published: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1


if __name__ == "__main__":
    sys.exit(main())
