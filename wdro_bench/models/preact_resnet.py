"""The pre-activation ResNet-18 (He et al., 2016) in its usual form for small images."""

import itertools

from torch import Tensor, nn

from wdro_bench.config.fields import Activation
from wdro_bench.config.registry import built_in
from wdro_bench.models.layers import Conv, NormAct

WIDTHS, EPS = (64, 64, 64, 128, 128, 256, 256, 512, 512), 1e-5


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__()
        stride = outputs // inputs
        self.bn1 = NormAct.named(inputs, activation, EPS)
        self.conv1 = Conv(inputs, outputs, 3, stride, padding=1)
        self.bn2 = NormAct.named(outputs, activation, EPS)
        self.conv2 = Conv(outputs, outputs, 3, padding=1)
        self.shortcut = Conv(inputs, outputs, 1, stride) if stride > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(x)
        return self.conv2(self.bn2(self.conv1(y))) + (self.shortcut(y) if self.shortcut else x)


@built_in("model", multiply_adds=556e6, weights=11.2e6)
def preact_resnet18(classes: int, channels: int, *, activation: Activation = "relu") -> nn.Module:
    return nn.Sequential(
        Conv(channels, WIDTHS[0], 3, padding=1),
        *(PreActBlock(*widths, activation) for widths in itertools.pairwise(WIDTHS)),
        NormAct.named(WIDTHS[-1], activation, EPS),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(WIDTHS[-1], classes),
    )
