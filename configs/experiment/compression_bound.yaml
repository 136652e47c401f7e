# @package _global_
# The input-compression bound beside the classical bound and the measured gap.
defaults:
  - override /protocol: published

study:
  _target_: ibrun.studies.compression_bound.CompressionBound

hydra:
  sweeper:
    params:
      sample.fraction: 0.03,0.05,0.1,0.2,0.3,0.45,0.65,0.85
