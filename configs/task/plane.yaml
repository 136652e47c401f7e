_target_: ibrun.plane.task.Plane
