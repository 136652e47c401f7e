# @package _global_
# Every network's layers at three moments of training.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.figure_2.Figure2
