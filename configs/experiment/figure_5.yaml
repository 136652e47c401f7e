# @package _global_
# Paths in the plane for one to six hidden layers.
defaults:
  - override /architecture: tapered
  - override /sample: p80
  - override /protocol: fitted_figure_5

study:
  _target_: ibrun.studies.figure_5.Figure5
measure:
  points: 100

hydra:
  sweeper:
    params:
      architecture.depth: 1,2,3,4,5,6
