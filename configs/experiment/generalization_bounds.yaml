# @package _global_
# Generalisation bounds from mutual information, each beside the measured gap.
defaults:
  - override /task: generalization_bounds
  - _self_

epochs: 1000
repeats: 40 # Each value of the SGLD and SGD bounds rests on this many networks.
optimizer:
  lr: 0.1
  clip: 1.0 # This is the constant L of the Lipschitz bound.
