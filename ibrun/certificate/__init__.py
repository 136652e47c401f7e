"""A guarantee on the error of one trained classifier, computed from its training sample alone.

``theorem.py`` has the bounds. ``sample.py`` says which rows they count, what they assume and what they pay for.
``picked.py`` certifies the classifiers of ``pick_to_learn.py`` by sample compression, and ``pac_bayes.py`` certifies
the classifiers that have a prior.
"""
