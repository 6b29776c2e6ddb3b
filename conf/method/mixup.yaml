# Mixup, which the paper runs with less weight decay and no label smoothing.
weight_decay: 0.002
smoothing: 0
perturbation: mixup
mixup_alpha: 0.5
