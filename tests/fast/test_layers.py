"""The fast layers against stock autograd, over shapes. Only float32 and bfloat16 reach oneDNN."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from wdro_bench.hardware import has_bfloat16
from wdro_bench.models import Conv, NormAct, use_fast_layers

TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 3e-2}
# Below, at and above the blocks of 8 and 16 that oneDNN's kernels work in.
channels = st.sampled_from([1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 33])
sides, batches = st.integers(1, 17), st.integers(1, 9)


def derivatives(layer, x, weighting):
    """The output, its input gradient, and the gradients of a loss that penalises that one."""
    x = x.clone().requires_grad_()
    y = layer(x)
    loss = (y.sin() * weighting).sum()
    (slope,) = torch.autograd.grad(loss, x, create_graph=True)
    return y, slope, *torch.autograd.grad(loss + slope.square().sum(), [x, *layer.parameters()])


def assert_as_stock(layer, x, dtype):
    stock, precision = copy.deepcopy(layer).double(), torch.promote_types(dtype, torch.float32)
    weighting = torch.randn(copy.deepcopy(layer)(x).shape)
    use_fast_layers(layer.to(precision), dtype)
    ours = *derivatives(layer, x.to(precision), weighting), *layer.buffers()
    theirs = *derivatives(stock, x.double(), weighting), *stock.buffers()
    for number, (got, want) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = TOLERANCE[dtype] if number < 4 else max(TOLERANCE[dtype], 1e-6)
        assert (got - want).norm() <= tolerance * want.norm().clamp_min(1), number


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@settings(max_examples=120)
@given(
    batches,
    channels,
    channels,
    sides,
    sides,
    st.sampled_from([1, 1, 2, 3, 5]),
    st.integers(1, 3),
    st.integers(0, 2),
    st.booleans(),
)
@example(8, 3, 16, 64, 64, 1, 2, 0, True)  # these two overran a buffer of oneDNN's under AVX2
@example(8, 4, 8, 32, 32, 1, 2, 0, False)
def test_convolution(dtype, batch, inputs, outputs, height, width, size, stride, padding, training):
    if dtype == torch.bfloat16 and not has_bfloat16(torch.device("cpu")):
        pytest.skip("this CPU has no bfloat16")
    torch.manual_seed(0)
    layer = Conv(inputs, outputs, size, stride, padding).train(training)
    assert_as_stock(layer, torch.randn(batch, inputs, max(height, size), max(width, size)), dtype)


def pairs(*values):
    return st.tuples(*[st.sampled_from(values)] * 2)


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@settings(max_examples=120)
@given(
    st.integers(1, 4),
    # Inputs, outputs and groups: depthwise, with a multiplier, grouped, and wide enough for rows.
    st.sampled_from([(3, 3, 3), (8, 8, 8), (17, 17, 17), (4, 8, 4), (6, 4, 2), (64, 9, 1)]),
    pairs(0, 1, 4, 9),
    pairs(1, 2, 3, 5, 7) | st.just((1, 1)),
    pairs(1, 2, 3) | st.just((1, 1)),
    pairs(0, 1, 3) | st.just((0, 0)),
    pairs(1, 2, 3) | st.just((1, 1)),
    st.booleans(),
)
@example(4, (64, 9, 1), (0, 0), (3, 3), (1, 2), (1, 1), (1, 1), False)  # garbage in bfloat16
@example(4, (6, 4, 2), (0, 0), (3, 1), (2, 2), (1, 1), (1, 6), False)  # and a crash
def test_any_convolution(dtype, batch, widths, spare, size, stride, padding, dilation, bias):
    if dtype == torch.bfloat16 and not has_bfloat16(torch.device("cpu")):
        pytest.skip("this CPU has no bfloat16")
    torch.manual_seed(0)
    layer = nn.Conv2d(*widths[:2], size, stride, padding, dilation, widths[2], bias)
    axes = zip(spare, size, padding, dilation, strict=True)
    shape = [more + max(1, d * (k - 1) + 1 - 2 * p) for more, k, p, d in axes]
    assert_as_stock(layer, torch.randn(batch, widths[0], *shape), dtype)


@pytest.mark.parametrize("shape", [(3, 1, 1), (3, 2, 1), (1, 2, 0), ((2, 3), 2, (0, 2))])
def test_a_wide_convolution_on_few_places(shape):
    torch.manual_seed(0)
    assert_as_stock(nn.Conv2d(9, 256, *shape), torch.randn(3, 9, 4, 5), torch.bfloat16)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@settings(max_examples=60)
@given(st.integers(4, 9), channels, sides, sides, st.sampled_from([0, 0.1, 1]))
def test_batch_norm_and_activation(dtype, batch, count, height, width, slope):
    torch.manual_seed(0)
    layer = NormAct(count, slope)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    assert_as_stock(layer, 1 + torch.randn(batch, count, height, width), dtype)


@pytest.mark.parametrize(
    ("name", "value"),
    [("stride", (2, 1)), ("dilation", (2, 2)), ("bias", nn.Parameter(torch.ones(4)))],
)
def test_a_convolution_that_is_changed_after_it_was_built(name, value):
    layer = Conv(3, 4, 3)
    setattr(layer, name, value)
    assert_as_stock(layer, torch.randn(2, 3, 9, 9), torch.float32)
