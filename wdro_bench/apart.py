"""Calls a function in a new Python process.

Its seeds, threads, signal handlers and imports are then its own. Unlike `multiprocessing`, this
never runs the caller's script again.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from wdro_bench.errors import RunError, Stopped, UserError
from wdro_bench.terminal import prepare_command

Value = TypeVar("Value")


def apart(function: Callable[..., Value], *arguments: Any, quiet: bool = False) -> Value:
    """Gives what it returns, or raises what it raises. Its output goes to `sys.stdout`."""
    path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
    program = f"import sys; sys.path[:] = {path!a}; import {__name__} as m; m.serve()"
    ours = None if sys.stdout is sys.__stdout__ else subprocess.PIPE  # a notebook's is no file
    output = subprocess.DEVNULL if quiet else ours
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "call")).write_bytes(pickle.dumps((function, arguments)))
        with subprocess.Popen(
            [sys.executable, "-c", program, file],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT if output else None,
            errors="replace",
        ) as child:
            try:
                _follow(child)
            except KeyboardInterrupt:
                child.terminate()
                _follow(child)  # while it saves
                raise
        if not (answer := file.with_name("answer")).exists():
            raise RunError(f"its process died with status {child.returncode}. Try again.")
        value, error = pickle.loads(answer.read_bytes())
    if error:
        raise error
    return value


def _follow(child: "subprocess.Popen[str]") -> None:
    for line in child.stdout or ():
        print(line, end="", flush=True)
    child.wait()


def serve() -> None:
    def stop_with_caller() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_with_caller, daemon=True).start()
    prepare_command()
    file, value, error = Path(sys.argv[1]), None, None
    try:
        function, arguments = pickle.loads(file.read_bytes())
        value = function(*arguments)
    except (UserError, RunError, OSError, Stopped) as failure:
        error = failure
    except KeyboardInterrupt:
        error = Stopped(signal.SIGINT)
    except (Exception, SystemExit):
        error = RunError(traceback.format_exc())
    with contextlib.suppress(FileNotFoundError):  # the caller has gone
        file.with_name("answer").write_bytes(pickle.dumps((value, error)))
