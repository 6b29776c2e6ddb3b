"""Train every combination of the settings, on every visible GPU.

Finished runs are skipped and stopped ones resumed, so repeating the command is always safe.
Several copies of it, on one runs_dir, share the work.

examples:
  wdro-bench sweep experiment=table2 --dry-run
  wdro-bench sweep method=erm,wdro train_size=2500,5000 seed=1,2,3
  wdro-bench sweep method=wdro method.gamma=0.004,0.016 'seed=range(1,6)'
"""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wdro_bench.cli.options import add_settings, pasteable
from wdro_bench.durations import duration

if TYPE_CHECKING:
    from wdro_bench.config.schema import RunConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the composed config and exit")
    parser.add_argument(
        "--dry-run", action="store_true", help="list what would run, with its time and disk space"
    )


def run(args: argparse.Namespace) -> int:
    from wdro_bench.config.compose import compose_runs
    from wdro_bench.launch.execute import execute, plan_to_train

    configs = compose_runs(args.settings, args.config_dir, sweep=True)
    if args.cfg or args.dry_run:
        return preview(configs, args)
    status = execute(plan_to_train(configs), args.words, isolated=True)
    if status == 0:
        print(f"Done. For the tables: wdro-bench report {pasteable(configs[0].runs_dir)}")
    return status


def preview(configs: Sequence["RunConfig"], args: argparse.Namespace) -> int:
    """`--cfg job` and `--dry-run`, which start no run."""
    if args.cfg:
        print("---\n".join(config.as_yaml() for config in configs), end="")
        return 0
    from wdro_bench.launch.plan import plan
    from wdro_bench.runs.estimate import Pace, disk_bytes
    from wdro_bench.runs.status import survey

    standings = [(job, survey(job.folder)) for job in plan(configs)]
    pace = Pace((found.record for _, found in standings if found.record), configs[0].device)
    left = [(job, found) for job, found in standings if not job.is_done(found.record)]
    seconds = disk = 0.0
    for job, found in left:
        needed = pace.seconds(job.settings, max(0, job.config.last_step - found.step))
        seconds += needed
        disk += 0 if found.step else disk_bytes(job.settings)
        work = "evaluate only" if found.state == "finished" else f"about {duration(needed)}"
        print(f"{job.name}: {found.state}, {work}")
    print(f"{len(standings)} runs: {len(standings) - len(left)} already done, {len(left)} to do")
    if left:
        print(f"Estimated time on one device: {duration(seconds)} ({pace.basis})")
        print(f"Estimated disk space: {disk / 1e6:,.0f} MB")
    return 0
