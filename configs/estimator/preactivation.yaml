_target_: ibrun.estimators.preactivation.Preactivation
