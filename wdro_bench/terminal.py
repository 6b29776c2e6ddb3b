"""Output that outlives its terminal."""

import errno
import io
import os
import sys
from typing import Any


class _Descriptor(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno != errno.EIO:  # what a closed terminal answers
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            return len(content)


def outlive_terminal() -> None:
    """If the terminal closes, what is printed is dropped and the work goes on."""
    for name in "stdout", "stderr":
        stream = getattr(sys, name)
        if os.name == "posix" and stream is getattr(sys, f"__{name}__") and stream is not None:
            buffer = io.BufferedWriter(_Descriptor(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "replace", None, True))


def prepare_command() -> None:
    """For a process that is ours alone."""
    outlive_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    # OpenMP's threads would spin for milliseconds between operations. With anything else
    # running on the same cores, that makes a step many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
