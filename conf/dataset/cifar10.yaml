name: cifar10
mirror: false
