# @package _global_
# Is the compression real? Noisy networks' true plane, beside their binned one.
defaults:
  - override /optimizer: adam
  - override /estimator: mixture

epochs: 5000
repeats: 12
optimizer:
  lr: 0.001
measure:
  points: 20

study:
  _target_: ibrun.studies.noisy_networks.NoisyNetworks

hydra:
  sweeper:
    params:
      architecture.noise: 0.005,0.02,0.05
      architecture.activation: tanh,relu
