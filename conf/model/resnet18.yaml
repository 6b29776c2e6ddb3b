# torchvision's ResNet-18 with a 3x3 stem and no pooling, for small images.
architecture: resnet18
