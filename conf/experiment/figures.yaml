# @package _global_
# The paper's Figures 2 and 3: four of Table 2's runs.
train_size: 5000
hydra:
  sweeper:
    params:
      method: erm,wdro,mixup,wdro_mix
