# @package _global_
# Settings that train narrow networks on MNIST in minutes.
defaults:
  - override /optimizer: adam
  - override /batch: b256
  - override /sample: all

estimator:
  variance: 0.1 # if estimator=kde is chosen
