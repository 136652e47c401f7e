# @package _global_
# Converged layers beside the IB curve, each with its fitted β.
defaults:
  - override /dataset: symmetric_12bit_soft
  - override /protocol: published

study:
  _target_: ibrun.studies.figure_6.Figure6
