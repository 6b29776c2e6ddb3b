"""A penalty, a perturbation and a model of one's own. The YAML files beside this one name them."""

from torch import nn

from wdro_bench.models import Conv, NormAct
from wdro_bench.objective import Penalty, Perturbation


class L1Gradient(Penalty):
    def __init__(self, strength):
        super().__init__()
        self.strength = strength

    def forward(self, gradient):
        return self.strength * gradient.abs().sum() / len(gradient)


class GaussianNoise(Perturbation):
    def __init__(self, sd):
        super().__init__()
        self.sd = sd

    def draw(self, rng, shape):
        return rng.standard_normal(shape)

    def forward(self, model, images, targets, draws):
        return images + self.sd * draws, targets


class SmallNet(nn.Sequential):
    def __init__(self, classes, channels, width):
        super().__init__(
            Conv(channels, width, 3, padding=1),
            NormAct(width),
            Conv(width, 2 * width, 3, stride=2, padding=1),
            NormAct(2 * width),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * width, classes),
        )
