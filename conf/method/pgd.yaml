# Adversarial training with several inner steps.
defaults: [adversarial, _self_]
inner_steps: 5
