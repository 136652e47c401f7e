# @package _global_
# What the paper says, which is what config.yaml chooses: SGD, 85% of the data, and 30 bins on the paper's tasks.
{}
