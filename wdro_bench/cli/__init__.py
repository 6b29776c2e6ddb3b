"""The `wdro-bench` command.

Each sub-command is a module with `add_arguments(parser)` and `run(args) -> exit status`; its
docstring is its help text. Heavy imports stay inside `run`, so that `--help` is instant.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from wdro_bench import __version__
from wdro_bench.errors import RunError, UserError, suggest
from wdro_bench.terminal import outlive_terminal

COMMANDS = {
    "train": "train one run",
    "sweep": "train every combination of settings, skipping finished runs",
    "status": "show finished, running, stopped and failed runs, and the time left",
    "evaluate": "test finished runs under more conditions, without retraining",
    "report": "write tables, tests and figures",
    "data": "download, verify and describe a data set",
    "theory": "check the paper's theorems numerically",
    "bench": "measure speed on this machine",
}
OVERVIEW = """\
usage: wdro-bench COMMAND [arguments]

Wasserstein distributionally robust learning on CIFAR (Kwon et al., ICML 2020).

commands:
{commands}

examples:
  wdro-bench sweep experiment=smoke && wdro-bench report
  wdro-bench train method=wdro dataset=cifar10 train_size=2500
  wdro-bench train --help"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See '{self.prog} --help'.")


def dispatch(words: Sequence[str]) -> int:
    name = words[0] if words else "--help"
    if name == "--version":
        print(f"wdro-bench {__version__}")
        return 0
    if name in ("-h", "--help"):
        print(OVERVIEW.format(commands="\n".join(f"  {k:<10}{v}" for k, v in COMMANDS.items())))
        return 0
    if name not in COMMANDS:
        raise UserError(f"unknown command '{name}'. {suggest(name, COMMANDS)}")
    command = importlib.import_module(f"wdro_bench.cli.{name}")
    parser = Parser(
        prog=f"wdro-bench {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    args = parser.parse_intermixed_args(words[1:], argparse.Namespace(words=list(words)))
    return command.run(args)


def main(argv: Sequence[str] | None = None) -> int:
    outlive_terminal()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=True)
    # OpenMP's threads would spin for milliseconds between operations. With anything else
    # running on the same cores, that makes a step many times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        return dispatch(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would complain again on closing stdout.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, RunError, OSError) as error:
        print(f"wdro-bench: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except KeyboardInterrupt:
        return 130
