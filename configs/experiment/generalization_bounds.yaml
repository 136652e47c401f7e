# @package _global_
# Generalisation bounds from mutual information, each beside the true gap.
task: generalization_bounds

epochs: 1000
repeats: 40 # networks behind each value of the SGLD and SGD bounds
optimizer:
  lr: 0.1
  clip: 1.0 # the L of the Lipschitz bound
measure:
  points: 12

bounds:
  parts: null # some of guessing, lipschitz, variance, neu and prediction; null is all that hold
  sizes: null # training examples, drawn with replacement; null is 128 to 2048, or fewer where the data has few rows
  classes: null # keep only these classes, such as [4, 9]
  reference_rows: 4096 # a population with more rows is averaged over a random draw of this many
  noises: [0.003, 0.01, 0.03, 0.1] # SGLD: the standard deviation of each step's noise
  sigmas: [0.0001, 0.001, 0.01, 0.1, 1.0] # neu: the same, for noise that exists only in the analysis
  pair_draws: 5 # prediction: draws of the pairs
  coin_draws: 300 # prediction: networks for each draw of the pairs
  games: 5 # guessing: draws of the two samples
  game_networks: 80 # guessing: networks in each game
  game_noises: [0, 0.03, 0.1, 0.2, 0.4, 0.8, 1.6] # guessing: standard deviations of the noise on the weights
