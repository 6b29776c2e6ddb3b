"""Train one run, test it clean and under noise, and store it. Repeat the command to resume.

examples:
  wdro-bench train method=wdro dataset=cifar10 train_size=2500
  wdro-bench train method=WDRO+MIX model=wrn16_1 steps=3000 noise=1%
  wdro-bench train experiment=smoke method=erm
"""

import argparse

from wdro_bench.cli import sweep
from wdro_bench.cli.options import pasteable
from wdro_bench.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    sweep.add_arguments(parser)
    parser.add_argument("-m", "--multirun", action="store_true", help="the same as sweep")


def run(args: argparse.Namespace) -> int:
    if args.multirun:
        return sweep.run(args)
    from wdro_bench.config.compose import compose_runs
    from wdro_bench.launch.execute import execute, plan_to_train
    from wdro_bench.launch.progress import accuracy_line
    from wdro_bench.records import Result

    configs = compose_runs(args.settings, args.config_dir)
    if len(configs) > 1:
        raise UserError(
            f"these settings make {len(configs)} runs. Use 'wdro-bench sweep' for that."
        )
    if args.cfg or args.dry_run:
        return sweep.preview(configs, args)
    (job,) = plan_to_train(configs)
    print(job.name)
    if status := execute([job], args.words, isolated=False):
        return status
    record = job.folder.read()
    assert record
    if not isinstance(record, Result):
        print(f"Paused at step {record.step}. Leave out stop_after to go on.")
    if record.measurements:
        print(f"Accuracy: {accuracy_line(record, job.conditions)}")
    print(f"Stored in {pasteable(job.folder.path)}")
    return 0
