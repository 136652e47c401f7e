# @package _global_
# Inferred: the settings under which the paper's printed coordinates come out.
defaults:
  - override /optimizer: adam
  - override /batch: full
  - override /sample: p85
  - override /estimator: binning

estimator:
  bins: 49
  keep_prediction: false
