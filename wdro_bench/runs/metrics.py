"""The rows of `metrics.csv`, and the steps at which they fall."""

import csv
import io
import math
import statistics
from collections.abc import Sequence

from wdro_bench.records import TRAINING_COLUMNS

COLUMNS = ("step", "seconds", *TRAINING_COLUMNS, "test_images", "accuracy")

Row = dict[str, float]


def evenly_spaced(steps: int, points: int) -> set[int]:
    """Up to `points` steps that divide the run evenly. The last step is among them."""
    return {-(-steps * point // points) for point in range(1, points + 1)}


def training_means(logs: Sequence[Sequence[float]]) -> Row:
    """The mean of each column that the method fills."""
    means = map(statistics.fmean, zip(*logs, strict=True))
    return {name: m for name, m in zip(TRAINING_COLUMNS, means, strict=True) if not math.isnan(m)}


def as_csv(rows: Sequence[Row]) -> str:
    noisy = sorted({name for row in rows for name in row} - set(COLUMNS))
    text = io.StringIO()
    writer = csv.DictWriter(text, [*COLUMNS, *noisy], lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: v if isinstance(v, int) else f"{v:.6g}" for k, v in row.items()})
    return text.getvalue()
