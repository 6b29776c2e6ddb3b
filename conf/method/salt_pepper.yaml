# A fair baseline: ERM trained on the very noise that it is tested on.
defaults: [erm, _self_]
perturbation: salt_pepper
rate: 0.01
