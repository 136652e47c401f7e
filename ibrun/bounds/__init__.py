"""The task that sets generalisation bounds from mutual information beside the gaps that they bound.

``task.py`` has the keys, ``run.py`` trains, and ``presentation.py`` shows the results. Each of ``prediction.py``,
``langevin.py``, ``neu.py`` and ``guessing.py`` plans its own trials and turns their measurements into results.
"""
