_target_: ibrun.estimators.kde.KernelBounds
