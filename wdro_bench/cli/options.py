"""The arguments that several commands share."""

import argparse
import shlex
from pathlib import Path

from wdro_bench.files import user_path

SETTINGS_HELP = """
settings (default first; docs/configuration.md has them all):
  method       wdro, erm, mixup, wdro_mix, wasserstein, adversarial, …; method.gamma=0.004
  dataset      cifar10, cifar100, shapes, own
  train_size   all, or a number such as 2500
  model        wrn28_2, wrn16_1, wrn10_1, resnet18, resnet50; model.depth, model.width
  noise        [0.01,0.02,0.04], or one level such as 1%
  seed         1
  steps        102400; stop_after=N pauses and evaluates at step N
  device       auto, cpu, cuda, cuda:1
  engine       fast, reference
  experiment   presets: table2, table3, figures, cpu, demo, smoke
  runs_dir     runs
"""


def add_settings(parser: argparse.ArgumentParser, epilog: str | None = SETTINGS_HELP) -> None:
    parser.epilog = epilog
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument(
        "--config-dir",
        "-cd",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a folder with your own method/, model/ or experiment/ YAML and Python files",
    )


def pasteable(path: Path) -> str:
    return shlex.quote(str(path))


def split_folder(words: list[str]) -> tuple[Path | None, list[str]]:
    """RUNS, as the first word or as `runs_dir=`, and the other words. Its name may hold `=`."""
    if words and ("=" not in words[0] or user_path(words[0]).is_dir()):
        return user_path(words[0]), words[1:]
    named = [word for word in words if word.startswith("runs_dir=")]
    root = user_path(named[-1].removeprefix("runs_dir=")) if named else None
    return root, [word for word in words if word not in named]
