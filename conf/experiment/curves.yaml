# @package _global_
# The start of two of the paper's runs, to set beside the authors' learning curves.
train_size: 2500
stop_after: 5120
hydra:
  sweeper:
    params:
      method: erm,mixup
