"""The share of `lr` that a step takes, by how far through the run it is, from 0 to 1."""

from wdro_bench.config.registry import built_in

WARM_UP = 0.1


@built_in("schedule")
def constant(progress: float) -> float:
    return 1


@built_in("schedule")
def one_cycle(progress: float) -> float:
    return max(0, min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP)))
