"""Ordinary ways to write a classifier, for 8×8 colour images. Each starts from fixed weights."""

import enum
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class _Net(nn.Module):
    def __init__(self, run, **parts):
        super().__init__()
        self.run = run
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, x):
        return self.run(self, x)


def _stem():
    torch.manual_seed(0)
    return nn.Conv2d(3, 4, 2, 2, bias=False)


def _with_head(*body):
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(64, 3))


def _conv():
    return nn.Conv2d(4, 4, 3, padding=1, bias=False)


def tied_weights():
    stem, first, second = _stem(), _conv(), _conv()
    second.weight = first.weight
    return _with_head(stem, first, nn.ReLU(True), second)


def block_used_twice():
    stem, block = _stem(), nn.Sequential(_conv(), nn.BatchNorm2d(4), nn.GELU())
    return _with_head(stem, block, block)


def frozen_backbone():
    backbone = nn.Sequential(_stem(), nn.BatchNorm2d(4), nn.GELU())
    backbone[1].running_mean.fill_(-0.2)
    return _with_head(backbone.requires_grad_(False).eval())


def checkpointed_attention_and_hard_sigmoid():
    def block(net, y):
        q, k, v = net.mix(y.flatten(2).mT).unflatten(2, (3, 2, 2)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v) + F.hardswish(v) * F.hardsigmoid(q)

    def run(net, x):
        return net.head(checkpoint(block, net, net.stem(x), use_reentrant=False).flatten(1))

    return _Net(run, stem=_stem(), mix=nn.Linear(4, 12), head=nn.Linear(64, 3))


def auxiliary_head():
    def run(net, x):
        y = F.gelu(net.stem(x)).flatten(1)
        return (net.head(y), net.aux(y)) if net.training else {"logits": net.head(y)}

    return _Net(run, stem=_stem(), head=nn.Linear(64, 3), aux=nn.Linear(64, 3))


def lazy_head_and_weight_norm():
    stem = nn.utils.weight_norm(_stem())
    return nn.Sequential(stem, nn.GELU(), nn.Flatten(), nn.LazyLinear(3))


def weights_held_in_a_closure():
    stem, head = _stem(), nn.Linear(64, 3)
    kernel = stem.weight
    return _Net(lambda _, x: head(F.conv2d(x, kernel, stride=2).flatten(1)), stem=stem, head=head)


def masked_gradient_and_squeeze():
    def run(net, x):
        return net.head(F.adaptive_avg_pool2d(net.stem(x), 1).squeeze())

    net = _Net(run, stem=_stem(), head=nn.Linear(4, 3))
    net.stem.weight.register_hook(lambda g: g * (torch.arange(4) % 2)[:, None, None, None])
    return net


# These work without an input gradient only.


def backbone_under_no_grad():
    def run(net, x):
        with torch.no_grad():
            y = net.stem(x)
        return net.head(y.flatten(1))

    return _Net(run, stem=_stem(), head=nn.Linear(64, 3))


def reentrant_checkpoint():
    def run(net, x):
        return net.head(checkpoint(net.body, net.stem(x), use_reentrant=True).flatten(1))

    return _Net(run, stem=_stem(), body=_conv(), head=nn.Linear(64, 3))


def own_autocast():
    def run(net, x):
        with torch.autocast("cpu"):
            return net.body(x).float()

    return _Net(run, body=_with_head(_stem()))


# These have state or randomness of their own.


def spectral_norm():
    return _with_head(nn.utils.spectral_norm(_stem()), nn.GELU())


def max_norm():
    def run(net, x):
        net.body[0].weight.data = net.body[0].weight.data.renorm(2, 0, 0.3)
        return net.body(x)

    return _Net(run, body=_with_head(_stem()))


class _Phase(enum.Enum):
    WARM, FULL = 0.5, 1


class _Late(nn.Module):
    """Changes in its third step, which is after the rehearsal."""

    def __init__(self, change):
        super().__init__()
        self.body, self.change, self.calls = _with_head(_stem()), change, 0
        self.phase, self.activation, self.device = _Phase.WARM, F.softplus, None

    def forward(self, x):
        self.calls, self.device = self.calls + self.training, x.device
        if self.training and self.calls == 3:
            self.change(self)
        return self.body(self.activation(x)) * self.phase.value


def late_phase():
    return _Late(lambda net: setattr(net, "phase", _Phase.FULL))


def late_freeze():
    return _Late(lambda net: net.body[0].requires_grad_(False))


def late_function():
    return _Late(lambda net: setattr(net, "activation", F.relu))


class _Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.sd = _with_head(_stem()), nn.Parameter(torch.rand(3) + 0.4)
        self.order = nn.Parameter(torch.randperm(3), requires_grad=False)
        self.mix = {torch.float32: torch.eye(3).to_sparse()}

    def train(self, mode=True):
        super().train(mode)

    def forward(self, x):
        self.last = torch.distributions.Normal(self.body(x)[:, self.order], self.sd)
        return (self.last.mean / self.last.stddev) @ self.mix[x.dtype].to_dense()


def odd_attributes():
    return _Odd()


_BACKBONE = nn.Sequential(_stem(), nn.Dropout())


def global_backbone():
    return _with_head(_BACKBONE)


def growing_buffer_and_python_randomness():
    def run(net, x):
        logits = net.body(x)
        if net.training:
            mean = logits.detach().mean(0, keepdim=True) * random.random()
            net.means = mean if net.means is None else torch.cat([net.means, mean])
        return logits if net.means is None else logits - net.means.mean(0)

    net = _Net(run, body=_with_head(_stem()))
    net.register_buffer("means", None)
    return net


# For finding out what can be compiled.


def with_dropout():
    return _with_head(
        _stem(), nn.BatchNorm2d(4), nn.Dropout2d(0.2), _conv(), nn.GELU(), nn.Dropout()
    )


def branching_on_data():
    return _Net(lambda net, x: net.body(x if x.mean() > 0 else -x), body=_with_head(_stem()))


def numpy_noise():
    def run(net, x):
        return net.body(x + 1e-3 * np.random.rand() * net.training)

    return _Net(run, body=_with_head(_stem()))


def tensor_attribute():
    def run(net, x):
        net.seen += 1e-3 * net.training
        return net.body(x + net.seen)

    net = _Net(run, body=_with_head(_stem()))
    net.seen = torch.zeros(())
    return net


def initialised_from_data():
    def run(net, x):
        if net.training and not net.ready:
            net.body[0].weight.data.div_(x.detach().std())
            net.ready = True
        return net.body(x)

    net = _Net(run, body=_with_head(_stem()))
    net.ready = False
    return net


def counting_hook():
    calls, net = [], _with_head(_stem())
    net.register_forward_pre_hook(lambda _, x: calls.append(1) or x[0] * (1 + (len(calls) > 500)))
    return net
