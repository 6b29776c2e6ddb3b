"""The training loop, its step, and the optimisers and schedules."""
