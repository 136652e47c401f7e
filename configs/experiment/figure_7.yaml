# @package _global_
# The layers' last places for samples from 3% to 85% of the data.
defaults:
  - override /protocol: fitted_figure_7

study:
  _target_: ibrun.studies.figure_7.Figure7
measure:
  points: 30 # The figure shows only the last measurement.

hydra:
  sweeper:
    params:
      sample.fraction: 0.03,0.05,0.07,0.1,0.15,0.2,0.25,0.3,0.35,0.4,0.45,0.5,0.55,0.6,0.65,0.7,0.75,0.8,0.85
