_target_: ibrun.certificate.task.Certificate
