# @package _global_
# MNIST's error against the rate of a bottleneck, beside the same network without one.
defaults:
  - override /dataset: mnist
  - override /architecture: cnn
  - override /objective: vib
  - override /optimizer: adam
  - override /batch: b128
  - override /sample: all

study:
  _target_: ibrun.studies.mnist_vib.MnistVib
architecture:
  channels: [16, 16]
  widths: [128]
  activation: relu
optimizer:
  lr: 0.004
  schedule: cosine
epochs: 6
repeats: 3
measure:
  every: ${epochs} # A measurement costs more than an epoch, so only the start and the end are measured.

hydra:
  sweeper:
    params:
      objective: cross_entropy,vib
      objective.beta: 3,30,300
