# @package _global_
# A few minutes on two cores, with no download.
defaults:
  - override /dataset: shapes
  - override /model: wrn10_1
steps: 400
batch_size: 32
lr: 0.005
compile: false
hydra:
  sweeper:
    params:
      seed: 1,2,3
      method: erm,wdro,mixup,wdro_mix
