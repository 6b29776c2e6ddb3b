# @package _global_
# The same scale as `cpu`, on CIFAR-100.
defaults:
  - override /dataset: cifar100
  - override /model: wrn16_1
train_size: 5000
steps: 3000
hydra:
  sweeper:
    params:
      seed: 1,2,3
      method: erm,wdro,mixup,wdro_mix
