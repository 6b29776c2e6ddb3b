# torchvision's ResNet-50 with a 3x3 stem and no pooling, for small images.
architecture: resnet50
