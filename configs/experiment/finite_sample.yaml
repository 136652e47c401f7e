# @package _global_
# The finite-sample IB curve, with the generalisation and complexity gaps.
defaults:
  - override /dataset: symmetric_12bit_soft
  - override /protocol: published

study:
  _target_: ibrun.studies.finite_sample.FiniteSample
