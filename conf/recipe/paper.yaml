# The paper's training: Adam at a constant lr, on batches of 64. These are the settings' defaults.
defaults: [at_their_defaults]
