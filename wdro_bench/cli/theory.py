"""Check the paper's theorems numerically. Each check prints a table, and writes it and a figure.

checks:
  rates        Theorems 1 and 4: the error of eq. (7) and (8) as the radius shrinks
  consistency  Theorems 2, 3, 5 and 6: the excess risk of their minimisers as the sample grows

examples:
  wdro-bench theory rates
  wdro-bench theory rates --p 2 3 inf --radii 0.1 0.01 0.001
  wdro-bench theory consistency --sizes 100 1000 10000 --trials 1000 --out results/theory

The solvers behind them are in the Python package wdro_bench.theory; see docs/theory.md.
"""

import argparse
from typing import Any

from wdro_bench.errors import UserError, suggest
from wdro_bench.files import file_in_the_way, user_path

DEFAULTS: dict[str, dict[str, Any]] = {
    "rates": {"p": [2, 4], "radii": [2.0**-k for k in range(6, 12)]},
    "consistency": {"sizes": [64, 256, 1024, 4096], "trials": 400, "seed": 1},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("check", metavar="CHECK", help=" or ".join(DEFAULTS))
    parser.add_argument(
        "--out", type=user_path, default="report/theory", metavar="DIR", help="default: %(default)s"
    )
    rates = parser.add_argument_group("rates")
    rates.add_argument("--p", type=float, nargs="+", help="orders, 2 or more (default: 2 4)")
    rates.add_argument("--radii", type=float, nargs="+", help="default: 2^-6, 2^-7, ... 2^-11")
    samples = parser.add_argument_group("consistency")
    samples.add_argument("--sizes", type=int, nargs="+", help="default: 64 256 1024 4096")
    samples.add_argument("--trials", type=int, help="samples of each size (default: 400)")
    samples.add_argument("--seed", type=int, help="default: 1")


def run(args: argparse.Namespace) -> int:
    settings = _settings(args)
    if file := file_in_the_way(args.out):
        raise UserError(f"--out: {file} is a file; give a folder")

    from wdro_bench.report.formats.terminal import to_terminal
    from wdro_bench.theory.consistency import excess_risks
    from wdro_bench.theory.exhibits import write_exhibits
    from wdro_bench.theory.rates import approximation_errors

    if args.check == "rates":
        results = approximation_errors(settings["p"], settings["radii"])
    else:
        results = excess_risks(**settings)
    table, files = write_exhibits(args.check, results, args.out)
    print(to_terminal(table))
    print(f"\nWrote {', '.join(file.name for file in files)} in {args.out}")
    return 0


def _settings(args: argparse.Namespace) -> dict[str, Any]:
    if args.check not in DEFAULTS:
        raise UserError(f"unknown check '{args.check}'. {suggest(args.check, DEFAULTS)}")
    given = {name: value for name, value in vars(args).items() if value is not None}
    for check, options in DEFAULTS.items():
        if check != args.check and (name := next((n for n in options if n in given), None)):
            raise UserError(f"--{name} belongs to 'theory {check}', not 'theory {args.check}'")
    return {name: given.get(name, default) for name, default in DEFAULTS[args.check].items()}
