# Narrow enough to train an ensemble on a CPU in minutes.
_target_: ibrun.models.feedforward.Feedforward
widths: [32, 16, 10, 8, 6]
depth: null
channels: []
