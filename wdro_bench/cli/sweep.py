"""Train every combination of the settings, on every visible GPU.

Finished runs are skipped and stopped ones resumed, so repeating the command is always safe.
Several copies of it, on one runs_dir, share the work.

examples:
  wdro-bench sweep experiment=table2 --dry-run
  wdro-bench sweep method=erm,wdro train_size=2500,5000 seed=1,2,3
  wdro-bench sweep method=wdro method.gamma=0.004,0.016 'seed=range(1,6)'
"""

import argparse

from wdro_bench.cli.options import add_settings, settings_help
from wdro_bench.durations import duration

epilog = settings_help


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.add_argument("--cfg", "-c", choices=["job"], help="print the composed config and exit")
    parser.add_argument(
        "--dry-run", action="store_true", help="list what would run, with its time and disk space"
    )


def run(args: argparse.Namespace, *, sweep: bool = True) -> int:
    if args.cfg or args.dry_run:
        return preview(args, sweep=sweep)
    from wdro_bench.launch import commands

    (commands.sweep if sweep else commands.train)(args.settings, args.config_dir, args.command)
    return 0


def preview(args: argparse.Namespace, *, sweep: bool) -> int:
    """`--cfg job` and `--dry-run`, which start no run."""
    from wdro_bench.config.compose import compose_runs

    configs = compose_runs(args.settings, args.config_dir, sweep=sweep)
    if args.cfg:
        print("---\n".join(config.as_yaml() for config in configs), end="")
        return 0
    from wdro_bench.launch.plan import plan
    from wdro_bench.runs.estimate import Pace, disk_bytes
    from wdro_bench.runs.status import status_of

    statuses = [(job, status_of(job.folder)) for job in plan(configs)]
    pace = Pace((found.record for _, found in statuses if found.record), configs[0].device)
    left = [(job, found) for job, found in statuses if not job.is_done(found.record)]
    seconds = disk = 0.0
    for job, found in left:
        needed = pace.seconds(job.settings, max(0, job.config.last_step - found.step))
        seconds += needed
        disk += 0 if found.step else disk_bytes(job.settings)
        work = "evaluate only" if found.state == "finished" else f"about {duration(needed)}"
        print(f"{job.name}: {found.state}, {work}")
    print(f"{len(statuses)} runs: {len(statuses) - len(left)} already done, {len(left)} to do")
    if left:
        print(f"Estimated time on one device: {duration(seconds)} ({pace.basis})")
        print(f"Estimated disk space: {disk / 1e6:,.0f} MB")
    return 0
