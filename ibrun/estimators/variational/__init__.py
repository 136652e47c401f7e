"""Variational bounds on the information in a layer under added Gaussian noise.

``estimator.py`` chooses the noises, ``bounds.py`` computes the bounds, and ``cross_fitting.py`` fits and scores the
models of ``densities.py`` and ``logistic.py``. ``kernels.py`` has the arithmetic that the models share.
"""
