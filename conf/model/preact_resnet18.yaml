# The usual network of adversarial training on CIFAR.
architecture: preact_resnet18
