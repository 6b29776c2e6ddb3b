# WDRO with a heavier penalty.
defaults: [wdro, _self_]
gamma: 0.016
