# @package _global_
# Fitted: protocol=published, with a lower rate that was chosen to match the printed Figure 5.
defaults:
  - override /optimizer: adam
  - override /batch: full
  - override /sample: p85

optimizer:
  lr: 0.00012
estimator:
  bins: 49
  keep_prediction: false
