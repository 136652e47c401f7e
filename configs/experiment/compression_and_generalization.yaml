# @package _global_
# Does compression explain generalisation? The gap against five candidates, over 640 networks.
defaults:
  - override /optimizer: adamw
  - override /batch: b64
  - override /estimator: adaptive # In fixed bins, a layer that weight decay shrinks would seem to lose information.

study:
  _target_: ibrun.studies.compression_and_generalization.CompressionAndGeneralization
epochs: 500
repeats: 10
optimizer:
  lr: 0.005
measure:
  points: 30

hydra:
  sweeper:
    params:
      sample.fraction: 0.05,0.2
      dataset.label_noise: 0,0.15
      architecture.activation: tanh,relu
      architecture.widths: "[8,6,5],[32,16,5]"
      architecture.dropout: 0,0.1
      optimizer.weight_decay: 0,0.1
