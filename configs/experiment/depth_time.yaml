# @package _global_
# Time to converge against depth.
defaults:
  - override /architecture: tapered
  - override /sample: p80
  - override /protocol: published

study:
  _target_: ibrun.studies.depth_time.DepthTime

hydra:
  sweeper:
    params:
      architecture.depth: 1,2,3,4,5,6
