# Adversarial training. Sizes are in input units, where a pixel spans -1 to 1.
defaults: [erm, _self_]
perturbation: adversarial
size: 0.25
norm: 2
inner_steps: 1
