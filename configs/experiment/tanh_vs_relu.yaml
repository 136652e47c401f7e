# @package _global_
# Saxe et al.'s objection: does ReLU compress?
defaults:
  - override /protocol: saxe

study:
  _target_: ibrun.studies.tanh_vs_relu.TanhVsRelu

hydra:
  sweeper:
    params:
      architecture.activation: tanh,relu
