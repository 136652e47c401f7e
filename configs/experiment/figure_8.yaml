# @package _global_
# Paths and gradients for a rule without symmetry.
defaults:
  - override /dataset: committee_12bit

study:
  _target_: ibrun.studies.figure_8.Figure8

hydra:
  sweeper:
    params:
      protocol: published,text
