# The default choice in each group. Later entries win, and what the user types wins over them all.
# A key's default and its limits stand beside its meaning, in the class that takes it.
defaults:
  - _self_
  - task: plane
  - dataset: symmetric_12bit
  - architecture: tishby
  - objective: cross_entropy
  - sample: p85
  - batch: b256
  - optimizer: sgd
  - estimator: auto
  - study: null
  - protocol: text
  - experiment: null

# These stand here so that an experiment's file can refer to them, as in ${epochs}.
epochs: 10000
repeats: 50
seed: 0
