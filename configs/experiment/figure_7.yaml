# @package _global_
# Converged layers for samples from 3% to 85% of the data.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.figure_7.Figure7

hydra:
  sweeper:
    params:
      sample.fraction: 0.03,0.05,0.1,0.2,0.3,0.45,0.65,0.85
