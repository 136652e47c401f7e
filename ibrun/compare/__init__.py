"""Comparing runs, for sweeps and for ``ibrun compare``."""
