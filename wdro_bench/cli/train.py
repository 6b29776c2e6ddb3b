"""Train one run, test it clean and under noise, and store it. Repeat the command to resume.

examples:
  wdro-bench train method=wdro dataset=cifar10 train_size=2500
  wdro-bench train method=WDRO+MIX model=wrn16_1 steps=3000 noise=1%
  wdro-bench train experiment=smoke method=erm
"""

import argparse

from wdro_bench.cli import sweep

epilog = sweep.epilog


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sweep.add_arguments(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="the same as sweep")


def run(args: argparse.Namespace) -> int:
    return sweep.run(args, sweep=args.multirun)
