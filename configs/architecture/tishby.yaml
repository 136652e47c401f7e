# The network of Shwartz-Ziv & Tishby.
_target_: ibrun.models.feedforward.Feedforward
widths: [10, 7, 5, 4, 3]
depth: null
channels: []
