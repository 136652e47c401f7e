"""Studies: tables and a figure that answer one question about a sweep's runs. Each is one file and its experiment.

``study.py`` has the base class, ``products.py`` makes a study's files, and ``report.py`` the page of ``ibrun paper``.
"""
