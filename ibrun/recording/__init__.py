"""Measuring a model that its owner built and trains: ``ibrun.Recorder`` and ``ibrun.measure``."""
