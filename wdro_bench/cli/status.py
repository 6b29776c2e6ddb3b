"""Show which runs are finished, running, stopped or failed, and the time left.

Given a sweep's settings, it also shows the runs that have not started.

examples:
  wdro-bench status
  wdro-bench status runs/cifar10-2500-wrn28_2
  wdro-bench status experiment=table2
"""

import argparse
import math
from collections import Counter
from pathlib import Path
from typing import get_args

from wdro_bench.cli.options import add_settings, split_folder
from wdro_bench.durations import duration
from wdro_bench.errors import UserError
from wdro_bench.files import pasteable

MOST_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser)
    parser.usage = "%(prog)s [RUNS] [key=value ...] [--all]"
    parser.add_argument("--all", action="store_true", help="list every run")


def run(args: argparse.Namespace) -> int:
    from wdro_bench.records import run_name, total_steps
    from wdro_bench.runs.estimate import Pace
    from wdro_bench.runs.folder import find_runs
    from wdro_bench.runs.status import State, status_of

    root, words = split_folder(args.settings)
    pause = math.inf
    if words:
        from wdro_bench.config.compose import compose_runs
        from wdro_bench.launch.plan import plan

        words += [f"runs_dir={root}"] if root else []
        jobs = plan(compose_runs(words, args.config_dir, sweep=True))
        pause = jobs[0].config.stop_after or math.inf
        runs = [(job.folder, status_of(job.folder), job.settings) for job in jobs]
    else:
        root = root or Path("runs")
        if not root.is_dir():
            raise UserError(f"there is no folder {pasteable(root)}. Name the sweep's runs_dir.")
        surveyed = [(folder, status_of(folder)) for folder in find_runs(root)]
        runs = [(f, found, found.record.settings if found.record else {}) for f, found in surveyed]

    listed: Counter[str] = Counter()
    for folder, found, settings in runs:
        listed[found.state] += 1
        limit = {"finished": 0, "not started": MOST_LISTED}.get(found.state, len(runs))
        if args.all or listed[found.state] <= limit:
            what = settings and f"{run_name(settings)}: step {found.step}/{total_steps(settings)}"
            where = pasteable(folder.path) if found.record else ""
            print("  ".join(filter(None, [f"{found.state:<11}", what or "", where, found.cause])))
    if not args.all and listed["not started"] > MOST_LISTED:
        print(f"and {listed['not started'] - MOST_LISTED} more not started (--all lists them)")
    counts = ", ".join(f"{listed[state]} {state}" for state in get_args(State) if listed[state])
    print(f"{len(runs)} runs: {counts}" if runs else "No runs yet.")
    pace = Pace(found.record for _, found, _ in runs if found.record)
    steps_left = ((s, min(pause, total_steps(s)) - found.step) for _, found, s in runs if s)
    left = sum(pace.seconds(s, max(0, int(steps))) for s, steps in steps_left)
    if left:
        print(f"Time left on one device: about {duration(left)} ({pace.basis})")
    return 0
