# @package _global_
# Networks trained on the bottleneck at many βs, against the exact IB curve.
defaults:
  - override /dataset: symmetric_12bit_soft
  - override /objective: vib
  - override /optimizer: adam
  - override /sample: all

study:
  _target_: ibrun.studies.bottleneck_training.BottleneckTraining
architecture:
  widths: [32, 16]
objective:
  components: 8
  warmup: 500
optimizer:
  lr: 0.02
  schedule: cosine
epochs: 100
repeats: 10
measure:
  points: 2

hydra:
  sweeper:
    params:
      objective: vib,cross_entropy
      objective.beta: 1.05,1.08,1.1,1.12,1.15,1.25,1.5,2,10,20,50
