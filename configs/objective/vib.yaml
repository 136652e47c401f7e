# The variational information bottleneck: cross-entropy + rate / beta.
_target_: ibrun.training.objectives.vib.Vib
