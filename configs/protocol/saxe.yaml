# @package _global_
# Saxe et al. 2018, on the 12-bit task.
defaults:
  - override /optimizer: adam
  - override /batch: b256
  - override /sample: p80
  - override /estimator: binning

architecture:
  init: fan_out
estimator:
  width: 0.07
  keep_prediction: false
