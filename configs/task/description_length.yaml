_target_: ibrun.coding.task.DescriptionLength
