# Under half the paper's training time. Chosen on validation data by experiment=recipe_trials.
optimiser: muon
schedule: one_cycle
batch_size: 128
lr: 0.03
image_share: 0.42
