# @package _global_
# The paper's methods under both recipes, at the scale of `cpu`.
defaults:
  - override /model: wrn16_1
train_size: 2500
steps: 3000
compile: true  # the fast runs are too short for `auto`, and the times must be of like with like
gpu:
  runs_per_gpu: 1
hydra:
  sweeper:
    params:
      recipe: paper,fast
      seed: 1,2,3
      method: erm,wdro,mixup,wdro_mix
