"""Variational bounds on the information in a layer under added Gaussian noise. Start at ``estimator.py``."""
