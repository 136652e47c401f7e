# @package _global_
# Fitted: protocol=published, with fewer epochs that were chosen to match the printed Figure 7, which states none.
defaults:
  - override /optimizer: adam
  - override /batch: full
  - override /sample: p85

epochs: 2000
estimator:
  bins: 49
  keep_prediction: false
