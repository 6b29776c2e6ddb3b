# @package _global_
# The paper's methods beside fair baselines that it lacks, at the scale of `cpu`.
defaults:
  - override /model: wrn16_1
train_size: 2500
steps: 3000
gpu:
  runs_per_gpu: 1  # runs that share a GPU also share its time, which would hide their costs
hydra:
  sweeper:
    params:
      seed: 1,2
      method: erm,wdro,mixup,wdro_mix,salt_pepper,erm_median,mixup_equal,erm_long
