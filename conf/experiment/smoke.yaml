# @package _global_
# Seconds: proves that everything runs, and learns next to nothing.
defaults:
  - override /dataset: shapes
  - override /model: wrn10_1
train_size: 200
steps: 6
batch_size: 16
compile: false
hydra:
  sweeper:
    params:
      seed: 1,2
      method: erm,wdro,mixup,wdro_mix
