name: cifar10
mirror: false
flip: true
crop: 4
