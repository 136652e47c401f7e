"""Estimators of a layer's I(X;T) and I(T;Y), one to a file or package.

``estimator.py`` has the interface, and ``from_arrays.py`` has ``ibrun.estimate``, which runs any estimator on arrays.
"""
