"""An experiment runner for the information theory of deep learning.

``ibrun.run`` does what the command does, and ``ibrun.load`` opens results. ``ibrun.summary``, ``ibrun.phases`` and
``ibrun.plot`` show them, ``ibrun.Recorder`` and ``ibrun.measure`` measure a model of your own and ``ibrun.estimate``
an array, and ``ibrun.theory`` has the formulas. Each is imported on first use, which keeps the command quick to start.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ibrun.errors import UserError
from ibrun.version import VERSION as __version__

if TYPE_CHECKING:
    from ibrun import plot, theory
    from ibrun.cli.from_python import run
    from ibrun.estimators.from_arrays import estimate
    from ibrun.plane.analysis import phases, select_layer, summary
    from ibrun.recording.recorder import Recorder, activations, measure
    from ibrun.results.load import load

__all__ = [
    "Recorder",
    "UserError",
    "__version__",
    "activations",
    "estimate",
    "load",
    "measure",
    "phases",
    "plot",
    "run",
    "select_layer",
    "summary",
    "theory",
]

_HOMES = {
    "Recorder": "ibrun.recording.recorder:Recorder",
    "activations": "ibrun.recording.recorder:activations",
    "estimate": "ibrun.estimators.from_arrays:estimate",
    "load": "ibrun.results.load:load",
    "measure": "ibrun.recording.recorder:measure",
    "phases": "ibrun.plane.analysis:phases",
    "plot": "ibrun.plot:",
    "run": "ibrun.cli.from_python:run",
    "select_layer": "ibrun.plane.analysis:select_layer",
    "summary": "ibrun.plane.analysis:summary",
    "theory": "ibrun.theory:",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ibrun' has no attribute {name!r}")
    return resolve_name(_HOMES[name])


def __dir__() -> list[str]:
    return __all__
