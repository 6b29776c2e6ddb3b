# @package _global_
# WDRO at the scale of `cpu`, on both engines.
defaults:
  - override /model: wrn16_1
train_size: 2500
steps: 3000
hydra:
  sweeper:
    params:
      engine: fast,reference
      seed: 1,2
