"""Layers that go before a trained network."""

import torch
from torch import Tensor, nn

from wdro_bench.config.method import MethodConfig
from wdro_bench.config.registry import built_in, built_ins


@built_in("test_filter", "median")
class MedianFilter(nn.Module):
    """The median of each 3×3 neighbourhood: the classic remedy for salt-and-pepper noise."""

    def forward(self, images: Tensor) -> Tensor:
        # Neither reflection padding nor median() has a deterministic CUDA kernel.
        for axis in (2, 3):
            mirrored = images.narrow(axis, 1, 1), images, images.narrow(axis, -2, 1)
            images = torch.cat(mirrored, axis)
        windows = images.unfold(2, 3, 1).unfold(3, 3, 1).flatten(-2)
        return windows.sort(dim=-1, stable=True).values[..., 4]


class FromUnitRange(nn.Module):
    """Takes images from 0 to 1 to the network's −1 to 1."""

    def forward(self, images: Tensor) -> Tensor:
        return 2 * images - 1


def as_tested(network: nn.Module, method: MethodConfig) -> nn.Module:
    """The network behind the method's test-time filter, if it has one."""
    name = method.test_filter
    model = nn.Sequential(built_ins("test_filter")[name].load()(), network) if name else network
    model.eval()  # which gives None where a model overrides train() carelessly
    return model
