# @package _global_
# Settings that train narrow networks on MNIST in minutes.
defaults:
  - override /optimizer: adam
  - override /batch: b256
  - override /sample: all
