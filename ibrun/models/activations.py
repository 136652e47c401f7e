"""Activation functions, with what estimators need to know about each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Function = Callable[[NDArray[np.float64]], NDArray[np.float64]]


@dataclass(frozen=True)
class Activation:
    """What a layer's pre-activations go through. ``name`` is also its name in ``torch.nn.functional``."""

    name: str
    lowest: float = -math.inf
    highest: float = math.inf
    function: Function | None = field(default=None, repr=False, compare=False)  # None where it is not known

    @property
    def bounded(self) -> bool:
        """Whether the values stay within [−1, 1]."""
        return self.lowest >= -1 and self.highest <= 1


def _logistic(z: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + np.exp(-z))


TANH = Activation("tanh", -1, 1, np.tanh)
RELU = Activation("relu", lowest=0, function=lambda z: np.maximum(z, 0))
SOFTSIGN = Activation("softsign", -1, 1, lambda z: z / (1 + np.abs(z)))
SOFTPLUS = Activation("softplus", lowest=0, function=lambda z: np.logaddexp(0, z))
LINEAR = Activation("linear", function=lambda z: z)

# The choices for hidden layers.
ACTIVATIONS = {activation.name: activation for activation in (TANH, RELU, SOFTSIGN, SOFTPLUS, LINEAR)}

SOFTMAX = Activation("softmax", 0, 1, _logistic)  # each output is the logistic function of its own log-odds
SIGMOID = Activation("sigmoid", 0, 1, _logistic)
UNKNOWN = Activation("unknown")  # whatever else a user's layer ends in
