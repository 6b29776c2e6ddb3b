# Empirical risk minimisation: the plain cross-entropy.
weight_decay: 0.02
smoothing: 0.001
