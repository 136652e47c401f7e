# @package _global_
# The IB curve with its critical βs and branches, for soft and hard labels.
defaults:
  - override /dataset: symmetric_12bit_soft
  - override /protocol: published

study:
  _target_: ibrun.studies.ib_curve.IbCurve
