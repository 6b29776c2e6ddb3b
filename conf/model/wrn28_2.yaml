architecture: wide_resnet
depth: 28
width: 2
