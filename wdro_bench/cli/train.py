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
    if args.multirun:
        return sweep.run(args)
    if args.cfg or args.dry_run:
        return sweep.preview(args, sweep=False)
    from wdro_bench.launch import commands

    commands.train(args.settings, args.config_dir, args.command)
    return 0
