_target_: ibrun.estimators.binning.Binning
