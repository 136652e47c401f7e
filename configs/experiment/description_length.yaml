# @package _global_
# The bits that it takes to send a dataset's labels, under nine codes.
defaults:
  - override /task: description_length
  - override /dataset: mnist
  - override /sample: all
