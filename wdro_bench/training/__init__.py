"""The training step, the engines that run it, and the trainer."""
