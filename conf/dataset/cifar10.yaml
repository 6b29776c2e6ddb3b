name: cifar10
