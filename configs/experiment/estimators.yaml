# @package _global_
# Is the compression real? Every estimator, with coarse and fine bins, for tanh and ReLU.
defaults:
  - override /protocol: saxe

study:
  _target_: ibrun.studies.estimators.Estimators
repeats: 30
architecture:
  quantize_bits: 8 # Only estimator=exact gets a quantised network.
measure:
  points: 60

hydra:
  sweeper:
    params:
      architecture.activation: tanh,relu
      estimator: binning,adaptive,preactivation,kde,variational,exact
      estimator.bins: 30,100
