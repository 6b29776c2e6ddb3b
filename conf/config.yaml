# The files that make the paper's run. wdro_bench/config/schema.py has every other default, and
# `wdro-bench train --cfg job` prints them.
defaults:
  - _self_
  - method: wdro
  - dataset: cifar10
  - model: wrn28_2
  - recipe: paper
  - launcher: local
  - experiment: null
