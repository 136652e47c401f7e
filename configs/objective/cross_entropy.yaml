_target_: ibrun.training.objectives.cross_entropy.CrossEntropy
