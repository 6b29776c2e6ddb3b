"""Layers that go before a trained network."""

import torch.nn.functional as F
from torch import Tensor, nn

from wdro_bench.config.method import Method


class MedianFilter(nn.Module):
    """The median of each 3×3 neighbourhood: the classic remedy for salt-and-pepper noise."""

    def forward(self, images: Tensor) -> Tensor:
        windows = F.pad(images, (1, 1, 1, 1), mode="reflect").unfold(2, 3, 1).unfold(3, 3, 1)
        return windows.flatten(-2).median(-1).values


class FromUnitRange(nn.Module):
    """Takes images from 0 to 1 to the network's −1 to 1."""

    def forward(self, images: Tensor) -> Tensor:
        return 2 * images - 1


def as_tested(network: nn.Module, method: Method) -> nn.Module:
    """The network behind the method's test-time filter, if it has one."""
    return (nn.Sequential(MedianFilter(), network) if method.test_filter else network).eval()
