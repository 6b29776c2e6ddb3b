# A fair baseline: ERM given WDRO's compute. A WDRO step makes twice as many convolution passes.
defaults: [erm, _self_]
step_multiple: 2
