_target_: ibrun.estimators.auto.Auto
