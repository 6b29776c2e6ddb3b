"""Who trains a run: the plan, its checks, workers, their supervisor, and SLURM."""
