"""The networks of the stored runs. This file's text is part of their identity."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def plain(classes):
    stem = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*stem, nn.Linear(36, classes))


def frozen(classes):
    model = plain(classes)
    model[0].requires_grad_(False).weight.copy_(torch.load("stem.pt"))
    return model


class Recomputed(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.body = plain(classes)

    def forward(self, x):
        return checkpoint(self.body, x, use_reentrant=False)
