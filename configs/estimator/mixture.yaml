_target_: ibrun.estimators.mixture.Mixture
