_target_: ibrun.estimators.adaptive.Adaptive
