# A fair baseline: mixup with ERM's weight decay and smoothing, so that only the mixing differs.
defaults: [erm, _self_]
perturbation: mixup
mixup_alpha: 0.5
