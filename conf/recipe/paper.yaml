# The paper's training, which config.yaml holds.
