# Eq. (8): eq. (7) on locally perturbed data, here mixup.
defaults: [mixup, _self_]
penalty: wasserstein
radius: 0.02
p: 2
norm: 2
