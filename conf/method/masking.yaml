# Sets a share of the input values to zero, as a denoising autoencoder does.
defaults: [erm, _self_]
perturbation: masking
rate: 0.1
