architecture: wide_resnet
depth: 16
width: 1
