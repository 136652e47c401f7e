_target_: ibrun.estimators.variational.Variational
