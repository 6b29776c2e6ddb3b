# @package _global_
# The paper's Table 2: 160 runs.
hydra:
  sweeper:
    params:
      dataset: cifar10,cifar100
      train_size: 2500,5000,25000,50000
      seed: 1,2,3,4,5
      method: erm,wdro,mixup,wdro_mix
