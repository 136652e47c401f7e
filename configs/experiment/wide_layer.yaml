# @package _global_
# A control: one hidden layer with the parameters of six.
defaults:
  - override /architecture: tapered
  - override /sample: p80
  - override /protocol: published

study:
  _target_: ibrun.studies.wide_layer.WideLayer
architecture:
  widths: [31] # This gives 467 parameters, where the deepest network of depth_time has 472.
repeats: 20
