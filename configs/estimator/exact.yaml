_target_: ibrun.estimators.exact.Exact
