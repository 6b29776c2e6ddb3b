"""Test finished runs under more conditions. Nothing is retrained, or measured twice.

examples:
  wdro-bench evaluate runs noise=8%,16%
  wdro-bench evaluate runs gaussian=0.04,0.08 blur=1 pgd_linf=2/255
  wdro-bench evaluate runs worst_case=0.05,0.1,0.2

conditions, each taking a list of levels (docs/evaluation.md has the units):
  noise                                     the paper's salt and pepper
  pixel_noise, gaussian, shot, blur, contrast
  fgsm_linf, fgsm_l2, pgd_linf, pgd_l2      attacks, with pixels from 0 to 1
  worst_case                                the worst shift found within a Wasserstein radius
  cifar_c, cifar_c.NAME                     severities of CIFAR-10-C or CIFAR-100-C

settings: noise_seed, device, data_dir, dataset.path
"""

import argparse
import sys
from pathlib import Path
from typing import Any

from wdro_bench.cli.options import add_settings, pasteable, split_folder
from wdro_bench.errors import UserError, suggest

SETTINGS = ("noise", "noise_seed", "device", "data_dir", "dataset.path")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, epilog=None)
    parser.usage = "%(prog)s RUNS [key=value ...] [--trust] [--config-dir DIR]"
    parser.add_argument(
        "--trust", action="store_true", help="let runs of your own model import and call its code"
    )


def _read(words: list[str]) -> tuple[dict[str, Any], list[tuple[str, float]]]:
    """The changed settings, and the (shift, level) pairs."""
    from wdro_bench.config.overrides import parse_word
    from wdro_bench.config.shifts import CORRUPTED, SHIFTS, parse_shift

    changes, shifts = {}, []
    for word in words:
        key, _, text = word.partition("=")
        if key in SHIFTS or key.partition(".")[0] == CORRUPTED:
            shifts += parse_shift(key, text)
        elif key not in SETTINGS:
            hint = suggest(key, [*SETTINGS, *SHIFTS, CORRUPTED])
            raise UserError(f"evaluate takes test conditions, and '{key}' is not one. {hint}")
        elif not isinstance(values := parse_word(word).values, list) or len(values) > 1:
            raise UserError(f"{word}: give one value")
        else:
            changes[key] = values[0]
    return changes, shifts


def run(args: argparse.Namespace) -> int:
    from wdro_bench.config.library import Library
    from wdro_bench.config.shifts import SHIFTS
    from wdro_bench.launch.execute import execute
    from wdro_bench.launch.plan import Job, conditions_of
    from wdro_bench.launch.progress import accuracy_line
    from wdro_bench.records import Condition, Result
    from wdro_bench.runs.behaviour import revisions
    from wdro_bench.runs.folder import find_runs
    from wdro_bench.runs.status import survey
    from wdro_bench.runs.stored import stored_config

    root, words = split_folder(args.settings)
    root = root or Path("runs")
    changes, shifts = _read(words)
    Library(args.config_dir)  # makes the user's modules importable
    planned, damaged = [], False
    for folder in find_runs(root):
        found = survey(folder)
        if not isinstance(record := found.record, Result):
            damaged |= found.state == "damaged"
            print(
                f"Left out, {found.state}: {found.cause or pasteable(folder.path)}", file=sys.stderr
            )
            continue
        config = stored_config(record, changes, trusted=args.trust)
        conditions = conditions_of(config)
        for shift, level in shifts:
            seed = config.noise_seed if shift in SHIFTS and SHIFTS[shift].random else None
            conditions += (Condition(shift=shift, level=level, noise_seed=seed),)
        conditions = tuple(dict.fromkeys(conditions))
        job = Job(config, record.data, record.settings, folder, conditions, folder.failure())
        planned.append((job, record))
    if not planned:
        raise UserError(f"there are no finished runs in {pasteable(root)}")
    # Merged folders can hold one id in two revisions. Of true copies, one will do.
    rounds: dict[str, dict[str, Job]] = {}
    for (job, _), revision in zip(planned, revisions([r for _, r in planned]), strict=True):
        jobs = rounds.setdefault(repr(sorted(revision.settings.items())), {})
        if job.id not in jobs or job.folder.checkpoint.exists():
            jobs[job.id] = job
    status = int(damaged)
    for jobs in rounds.values():
        first, *others = jobs.values()
        if (ended := execute([first, *others], args.words, isolated=False)) > 128:
            return ended
        if not others and not ended and (measured := first.folder.read()):
            print(f"Accuracy: {accuracy_line(measured, first.conditions)}")
        status = status or ended
    return status
