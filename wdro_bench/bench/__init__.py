"""Timing our steps beside stock PyTorch's."""
