# @package _global_
# Layers projected to two dimensions as training goes.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.layer_projection.LayerProjection
