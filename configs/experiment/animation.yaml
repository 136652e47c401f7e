# @package _global_
# The information plane as a GIF.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.animation.Animation
