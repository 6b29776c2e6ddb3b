"""Large tensors as a few numbers, and weights that are the same under every torch."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from wdro_bench.seeds import stream

PROJECTIONS, PERIOD = 4, 4099


def summary(tensors: Iterable[Tensor]) -> list[float]:
    """Random projections, in which each tensor counts alike whatever its size and scale."""
    total = torch.zeros(PROJECTIONS + 1, dtype=torch.float64)
    for index, tensor in enumerate(tensors):
        values = tensor.detach().flatten().double().nan_to_num(0, 1, -1)
        if length := float(values.norm()):
            folded = torch.nn.functional.pad(values, (0, -len(values) % PERIOD)).view(-1, PERIOD)
            rng = stream(0, "summary", index)
            rows, columns = (rng.standard_normal((PROJECTIONS, n)) for n in folded.shape)
            total[:-1] += (torch.tensor(rows) @ folded * torch.tensor(columns)).sum(1) / length
            total[-1] += math.log(length)
    return [float(f"{number:.9g}") for number in total]


@torch.no_grad()
def draw_weights(weights: Iterable[Tensor]) -> None:
    for index, weight in enumerate(weights):
        sd = math.sqrt(6 / weight[0].numel()) if weight.dim() > 1 else 0.5
        draws = stream(0, "weights", index).random(weight.shape, dtype="float32")
        weight.copy_(sd * (2 * torch.as_tensor(draws) - 1))
