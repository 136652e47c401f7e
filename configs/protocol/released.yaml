# @package _global_
# The defaults of the authors' code.
defaults:
  - override /optimizer: adam
  - override /batch: b512
  - override /sample: p80
  - override /estimator: binning

estimator:
  bins: 29
  keep_prediction: false
