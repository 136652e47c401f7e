"""Measuring a model that a user has built and trains: ``ibrun.measure``, ``ibrun.activations`` and ``ibrun.Recorder``.

Those three are in ``recorder``. The ``meter`` makes each record from the ``gradients`` and from the ``evaluator``,
which runs the model over the ``data``. The other modules find out how the model is called, and what its ``layers`` and
``targets`` are.
"""
