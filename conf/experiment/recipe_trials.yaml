# @package _global_
# The twelve candidates for recipe=fast, on the cheapest and the dearest method, at the scale of `cpu`.
defaults:
  - override /model: wrn16_1
train_size: 2500
validation_size: 5000
steps: 3000
seed: 6  # not one of those that the chosen recipe is tested on
noise: 0.01
compile: true
schedule: one_cycle
image_share: 0.42
hydra:
  sweeper:
    params:
      optimiser: muon,adam
      batch_size: 128,256,64
      lr: 0.01,0.03
      method: erm,wdro_mix
