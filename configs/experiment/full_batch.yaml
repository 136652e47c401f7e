# @package _global_
# A control: how the weights move without gradient noise.
defaults:
  - override /batch: full

study:
  _target_: ibrun.studies.full_batch.FullBatch
epochs: 140000 # These are as many steps as 10,000 epochs of 14 batches.
repeats: 12
