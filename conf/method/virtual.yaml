# Virtual adversarial perturbation. inner_steps counts power iterations.
defaults: [adversarial, _self_]
perturbation: virtual
