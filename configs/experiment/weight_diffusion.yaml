# @package _global_
# How the weights' distance grows after the transition.
study:
  _target_: ibrun.studies.weight_diffusion.WeightDiffusion
