"""The task that compares information-theoretic generalisation bounds with the gaps that they bound.

The gap is the expected population error minus the training error. The loss is the 0-1 error, so a bound of 1 or more is
vacuous. ``formulas.py`` has the theorems. ``gradients.py``, ``prediction.py`` and ``guessing.py`` each train networks
with the ``EnsembleTrainer`` of ``trainer.py``, and estimate the quantities that their theorems need.
"""
