"""CIFAR-10 and CIFAR-100: finding, downloading and verifying them."""
