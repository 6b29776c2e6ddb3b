# Eq. (7): the first-order worst case over a Wasserstein ball of order p and ground norm l_norm.
defaults: [erm, _self_]
penalty: wasserstein
radius: 0.02
p: 2
norm: 2
