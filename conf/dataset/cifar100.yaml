name: cifar100
mirror: false
flip: true
crop: 4
