# A fair baseline: ERM, with a 3x3 median filter before it at test time.
defaults: [erm, _self_]
test_filter: median
