_target_: ibrun.training.optimizers.sgd.SGD
lr: 0.004
