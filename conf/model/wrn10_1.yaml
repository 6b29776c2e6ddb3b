architecture: wide_resnet
depth: 10
width: 1
