# @package _global_
# A PAC-Bayes guarantee on one trained classifier's error.
defaults:
  - override /task: certificate
  - override /dataset: mnist
  - override /sample: all
