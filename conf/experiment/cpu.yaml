# @package _global_
# A whole row of Table 2 at a scale that a CPU finishes in an hour.
defaults:
  - override /model: wrn16_1
train_size: 2500
steps: 3000
hydra:
  sweeper:
    params:
      seed: 1,2,3,4,5
      method: erm,wdro,mixup,wdro_mix
