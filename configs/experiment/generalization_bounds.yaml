# @package _global_
# Generalisation bounds from mutual information, each beside the measured gap.
defaults:
  - override /task: generalization_bounds
  - _self_

epochs: 1000
repeats: 40 # networks behind each value of the SGLD and SGD bounds
optimizer:
  lr: 0.1
  clip: 1.0 # the L of the Lipschitz bound
