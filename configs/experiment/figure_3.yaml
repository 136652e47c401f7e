# @package _global_
# Mean paths in the plane for 5%, 45% and 85% of the data.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.figure_3.Figure3

hydra:
  sweeper:
    params:
      sample: p05,p45,p85
