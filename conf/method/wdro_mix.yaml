# The paper's WDRO+MIX: the WDRO penalty, taken at the mixed images.
defaults: [mixup, _self_]
penalty: squared
gamma: 0.004
