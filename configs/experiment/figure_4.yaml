# @package _global_
# Gradient mean and spread by layer, as the authors' code draws them and as they are.
study:
  _target_: ibrun.studies.figure_4.Figure4
