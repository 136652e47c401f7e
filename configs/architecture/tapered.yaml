# The widths of the paper's depth study.
_target_: ibrun.models.feedforward.Feedforward
widths: [12, 10, 8, 6, 4, 2]
depth: null
channels: []
