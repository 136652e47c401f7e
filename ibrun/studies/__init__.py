"""Studies. Each is one file, and answers one question about an experiment's runs with tables and a figure.

``study.py`` has the base class, and ``products.py`` makes a study's files. ``paper.py`` lists the experiments of
``ibrun paper``, and ``report.py`` decides their claims. A study's docstrings give its method, its criteria and its
controls.
"""
