# A penalty and a perturbation from my_ideas.py.
defaults: [erm, _self_]
penalty:
  _target_: my_ideas.L1Gradient
  strength: 0.002
perturbation:
  _target_: my_ideas.GaussianNoise
  sd: 0.05
