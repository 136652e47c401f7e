# @package _global_
# Gradient mean and spread by layer: drift, then diffusion.
study:
  _target_: ibrun.studies.figure_4.Figure4
