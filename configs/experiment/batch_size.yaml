# @package _global_
# Transition against compression onset over batch sizes.
study:
  _target_: ibrun.studies.batch_size.BatchSize

hydra:
  sweeper:
    params:
      batch: b32,b64,b128,b256,b512,b1024,full
