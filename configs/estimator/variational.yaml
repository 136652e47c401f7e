_target_: ibrun.estimators.variational.estimator.Variational
