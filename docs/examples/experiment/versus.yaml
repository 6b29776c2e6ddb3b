# @package _global_
defaults:
  - override /model: wrn16_1
train_size: 2500
steps: 3000
hydra:
  sweeper:
    params:
      seed: 1,2,3
      method: erm,wdro,strong,sparse
