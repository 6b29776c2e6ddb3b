name: cifar100
mirror: false
