_target_: ibrun.training.optimizers.adam.Adam
lr: 0.0004
