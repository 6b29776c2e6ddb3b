# The robust surrogate's inner maximisation. A multiplier of 1 / (2 gamma) matches WDRO to first order.
defaults: [erm, _self_]
perturbation: wrm
multiplier: 125
inner_steps: 3
