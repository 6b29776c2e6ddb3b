# @package _global_
# The paper's Table 3: the 40 runs of Table 2 that use all 50,000 images.
hydra:
  sweeper:
    params:
      dataset: cifar10,cifar100
      seed: 1,2,3,4,5
      method: erm,wdro,mixup,wdro_mix
