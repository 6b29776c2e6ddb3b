"""The `wdro-bench` command.

Each sub-command is a module with `add_arguments(parser)` and `run(args) -> exit status`; its
docstring is its help text, which its `epilog()` may add to. Heavy imports stay inside functions,
so that `--help` is quick.
"""

import argparse
import importlib
import os
import shlex
import sys
from collections.abc import Sequence
from typing import NoReturn

from wdro_bench import __version__
from wdro_bench.errors import RunError, Stopped, UserError, suggest
from wdro_bench.terminal import prepare_command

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
    if {"-h", "--help"} & {*words} and hasattr(command, "epilog"):
        parser.epilog = command.epilog()
    args = parser.parse_intermixed_args(words[1:])
    args.command = shlex.join(["wdro-bench", *words])
    return command.run(args)


def main(argv: Sequence[str] | None = None) -> int:
    prepare_command()
    try:
        return dispatch(sys.argv[1:] if argv is None else argv)
    except BrokenPipeError:
        # The reader has gone, as with `| head`. Python would complain again on closing stdout.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, RunError, OSError) as error:
        print(f"wdro-bench: {error}", file=sys.stderr)
        return 2 if isinstance(error, UserError) else 1
    except Stopped as stopped:
        number, *failures = stopped.args
        sys.stderr.writelines(f"{line}\n" for line in failures)
        return int(128 + number)
    except KeyboardInterrupt:
        return 130
