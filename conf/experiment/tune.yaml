# @package _global_
# Chooses WDRO's gamma on a validation set, at the scale of `cpu`.
defaults:
  - override /model: wrn16_1
train_size: 2500
validation_size: 5000
steps: 3000
hydra:
  sweeper:
    params:
      seed: 1,2
      method.gamma: 0.001,0.004,0.016,0.064
