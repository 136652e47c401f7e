# The MNIST network of Saxe et al.
_target_: ibrun.models.feedforward.Feedforward
widths: [1024, 20, 20, 20]
depth: null
channels: []
