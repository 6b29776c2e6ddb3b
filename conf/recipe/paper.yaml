# The paper's training. It also gives any value that another recipe leaves out.
optimiser: adam
schedule: constant
batch_size: 64
lr: 0.002
image_share: null
