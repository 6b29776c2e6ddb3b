"""torchvision's ResNets, adapted to small images."""

from torch import nn

from wdro_bench.config.fields import Activation
from wdro_bench.config.registry import built_in
from wdro_bench.errors import UserError
from wdro_bench.models.layers import Conv, NormAct, activation_layer


@built_in("model", multiply_adds=556e6, weights=11.2e6)
def resnet18(classes: int, channels: int, *, activation: Activation = "relu") -> nn.Module:
    return small_resnet("resnet18", classes, channels, activation)


@built_in("model", multiply_adds=1298e6, weights=23.5e6)
def resnet50(classes: int, channels: int, *, activation: Activation = "relu") -> nn.Module:
    return small_resnet("resnet50", classes, channels, activation)


def small_resnet(
    name: str, classes: int, channels: int, activation: Activation = "relu"
) -> nn.Module:
    try:
        import torchvision  # takes a second, which the paper's network need not pay
    except RuntimeError as error:
        raise UserError(
            f"model={name} needs a torchvision built for this torch: {error}"
        ) from error

    model: nn.Module = torchvision.models.get_model(name, num_classes=classes)
    model.conv1 = nn.Conv2d(channels, 64, 3, padding=1)
    model.maxpool = nn.Identity()
    for path, layer in list(model.named_modules()):
        if isinstance(layer, nn.Conv2d):
            shape = layer.kernel_size[0], layer.stride[0], int(layer.padding[0])
            convolution = Conv(layer.in_channels, layer.out_channels, *shape)
            nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
            model.set_submodule(path, convolution)
        elif isinstance(layer, nn.BatchNorm2d):
            # A slope of 1 is no activation: these blocks apply their own.
            model.set_submodule(path, NormAct(layer.num_features, slope=1, eps=layer.eps))
        elif isinstance(layer, nn.ReLU):
            model.set_submodule(path, activation_layer(activation))
    return model
