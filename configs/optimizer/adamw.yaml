_target_: ibrun.training.optimizers.adamw.AdamW
lr: 0.0004
