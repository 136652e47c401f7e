# Two 5×5 convolutions of stride 2, then dense layers.
_target_: ibrun.models.feedforward.Feedforward
widths: [16, 8, 6]
depth: null
channels: [8, 8]
