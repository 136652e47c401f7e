_target_: ibrun.training.optimizers.sgld.SGLD
lr: 0.004
noise: 0.0003
