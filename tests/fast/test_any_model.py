"""Stock models on the fast layers, against stock autograd."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests import nets, tiny
from wdro_bench.fast import use_fast_layers
from wdro_bench.objective import Objective, SquaredGradient


def library_model(library, name, **options):
    def build():
        tiny.need_torchvision()
        if library == "timm":
            return pytest.importorskip("timm").create_model(name, num_classes=5, **options)
        return pytest.importorskip("torchvision").models.get_model(name, num_classes=5, **options)

    return build


class Functional(nn.Module):
    """Calls, not layers, with most of the arguments that they take."""

    def __init__(self):
        super().__init__()
        self.kernel, self.depthwise = (nn.Parameter(torch.randn(6, n, 3, 3)) for n in (3, 1))
        self.grouped = nn.Conv2d(6, 6, (2, 3), padding="same", groups=2)
        self.mirrored = nn.Conv2d(6, 6, 3, (2, 1), 1, padding_mode="reflect")
        self.norms = nn.Sequential(
            nn.BatchNorm2d(6, affine=False, momentum=None),
            nn.GroupNorm(2, 6),
            nn.InstanceNorm2d(6),
            nn.BatchNorm2d(6, track_running_stats=False),
        )
        self.attention = nn.TransformerEncoderLayer(6, 2, 8, 0, "gelu", batch_first=True)
        self.head = nn.Sequential(nn.Linear(6, 7), nn.BatchNorm1d(7), nn.Dropout(), nn.Linear(7, 5))

    def forward(self, x):
        x = F.conv2d(x, self.kernel / self.kernel.std(), dilation=2, padding="same").relu_()
        x = torch.conv2d(x, self.depthwise, None, [2], [1], [1], 6)
        x = F.conv2d(x, x.mean((0, 2, 3)).tanh().view(6, 1, 1, 1), groups=6)  # a dynamic kernel
        x = self.norms(F.mish(self.mirrored(self.grouped(x))))
        tokens = self.attention(x.view(len(x), -1).view(len(x), 6, -1).mT)
        tokens = F.scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
        return self.head(tokens.mean(1))


MODELS = {
    "functional": Functional,
    "resnet18": library_model("torchvision", "resnet18"),
    "resnet50": library_model("timm", "resnet50", layers=(1, 1, 1, 1), zero_init_last=False),
    "mobilenet_v2": library_model("torchvision", "mobilenet_v2", width_mult=0.25),
    "convnext": library_model("timm", "convnext_atto", ls_init_value=0.5, drop_path_rate=0.2),
    "vit": library_model("timm", "vit_tiny_patch16_224", img_size=32, patch_size=8, depth=2),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("gamma", [None, 0.5])
@pytest.mark.parametrize("name", MODELS)
def test_they_equal_stock_autograd_in_float64(name, gamma):
    torch.manual_seed(0)
    stock = MODELS[name]().double()
    fast = use_fast_layers(copy.deepcopy(stock))
    objective = Objective(5, penalty=gamma and SquaredGradient(gamma)).double()
    images = torch.randn(6, 3, 32, 32, dtype=torch.float64)
    for model in stock, fast:
        torch.manual_seed(1)
        objective(model, images, torch.arange(6) % 5).total.backward()
    ours, theirs = (torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (fast, stock))
    assert (ours - theirs).norm() <= 1e-8 * theirs.norm()
    torch.testing.assert_close(fast.state_dict(), stock.state_dict(), rtol=1e-6, atol=1e-7)


def test_products_are_rounded_in_training_and_not_in_testing():
    torch.manual_seed(0)
    stock, images = MODELS["vit"](), torch.randn(4, 3, 32, 32, requires_grad=True)
    fast = use_fast_layers(copy.deepcopy(stock), torch.bfloat16)
    assert 1e-4 < (fast(images) - stock(images)).norm() / stock(images).norm() < 3e-2
    torch.testing.assert_close(fast.eval()(images), stock.eval()(images))


def test_a_fast_model_can_be_copied_and_saved_and_has_its_own_weights():
    model = use_fast_layers(nets.tied_weights(), torch.bfloat16)
    torch.save(model, file := io.BytesIO())
    images = torch.randn(2, 3, 8, 8)
    for twin in copy.deepcopy(model), torch.load(io.BytesIO(file.getvalue()), weights_only=False):
        assert twin(images).equal(model(images))
        twin[0].weight.data.zero_()
        assert not twin(images).equal(model(images))
    assert model.state_dict().keys() == nets.tied_weights().state_dict().keys()


def test_the_inputs_gradient_has_the_usual_layout():
    images = torch.randn(2, 3, 8, 8, requires_grad=True)
    (slope,) = torch.autograd.grad(use_fast_layers(nets.tied_weights())(images).sum(), images)
    assert slope.view(2, -1).shape == (2, 192)


def test_an_interrupt_leaves_other_models_alone():
    def interrupt(*_):
        raise KeyboardInterrupt

    model, images = use_fast_layers(nets.tied_weights(), torch.bfloat16), torch.randn(2, 3, 8, 8)
    before = nets.tied_weights()(images)
    model[1].register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model(images)
    assert nets.tied_weights()(images).equal(before)


def test_a_derivative_that_they_lack_is_refused_and_not_taken_for_zero():
    model = use_fast_layers(nets.tied_weights())
    loss = model(torch.randn(2, 3, 8, 8)).square().sum()
    with pytest.raises(RuntimeError, match="cannot differentiate a weight's gradient"):
        torch.autograd.grad(loss, [*model.parameters()], create_graph=True)
