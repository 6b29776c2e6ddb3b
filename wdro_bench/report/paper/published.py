"""Tables 2 and 3 as the paper prints them."""

import csv
import math
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from wdro_bench.report.analysis.protocol import SEEDS
from wdro_bench.report.analysis.stats import Summary

ROUNDING = 0.05
"""The published means have one decimal."""


class PublishedCell(NamedTuple):
    table: int
    printed: str
    summary: Summary


@cache
def published_cells() -> dict[tuple[str, int, str, float, str], PublishedCell]:
    """By data set, training size, method, noise and metric."""
    cells = {}
    for row in csv.DictReader(files(__package__).joinpath("published.csv").read_text().split()):
        noise, sd = float(row["noise"]), float(row["std"])
        # Only Table 2's noisy columns are known to print the sample sd; the others divide by n.
        if noise == 0 or row["metric"] == "drop":
            sd *= math.sqrt(SEEDS / (SEEDS - 1))
        key = row["dataset"], int(row["train_size"]), row["method"], noise, row["metric"]
        summary = Summary(float(row["mean"]), sd, SEEDS)
        cells[key] = PublishedCell(int(row["table"]), f"{row['mean']} ± {row['std']}", summary)
    return cells
