# @package _global_
# Narrow networks on all of MNIST, in minutes on a CPU.
defaults:
  - override /dataset: mnist
  - override /architecture: mnist_narrow
  - override /protocol: mnist

epochs: 200
repeats: 10
measure:
  points: 36
