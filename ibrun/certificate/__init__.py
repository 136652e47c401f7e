"""A PAC-Bayes guarantee on the error of one trained classifier.

`theorem` has the bound, `sample` keeps the priors from seeing the examples, and `linear` and `codes` train classifiers.
"""
