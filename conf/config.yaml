# With recipe/paper.yaml, the defaults are the paper's protocol. docs/configuration.md explains every key.
defaults:
  - _self_
  - method: wdro
  - dataset: cifar10
  - model: wrn28_2
  - recipe: paper
  - launcher: local
  - experiment: null

train_size: all
seed: 1
steps: 102400
average_decay: auto
norm_decay: auto
validation_size: null

noise: [0.01, 0.02, 0.04]
noise_seed: null

engine: fast
precision: auto
compile: auto
device: auto
gpu:
  devices: all
  graphs: true
  runs_per_gpu: auto
  deterministic: false

checkpoint_seconds: 60
stop_after: null
tensorboard: false
data_dir: null
runs_dir: runs
