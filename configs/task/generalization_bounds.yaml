_target_: ibrun.bounds.task.GeneralizationBounds
