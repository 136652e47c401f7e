"""An experiment runner for the information theory of deep learning.

``ibrun.load`` opens results, ``ibrun.Recorder`` measures a model of your own, and ``ibrun.theory`` has the formulas.
Each is imported on first use, which keeps the command line quick to start.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ibrun.errors import UserError
from ibrun.version import VERSION as __version__

if TYPE_CHECKING:
    from ibrun import theory
    from ibrun.plane.recorder import Recorder
    from ibrun.runner.load import load

__all__ = ["Recorder", "UserError", "__version__", "load", "theory"]

_HOMES = {
    "Recorder": "ibrun.plane.recorder:Recorder",
    "load": "ibrun.runner.load:load",
    "theory": "ibrun.theory:",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ibrun' has no attribute {name!r}")
    return resolve_name(_HOMES[name])
