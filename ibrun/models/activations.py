"""Activation functions, with what estimators need to know about each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Function = Callable[[NDArray[np.float64]], NDArray[np.float64]]

LEAK = 0.01  # the leaky ReLU's slope below 0, which is torch's default


@dataclass(frozen=True)
class Activation:
    """What a layer's pre-activations go through. ``name`` is also its name in ``torch.nn.functional``."""

    name: str
    lowest: float = -math.inf
    highest: float = math.inf
    # None where it is not known, or where it falls and rises so that an output does not tell its pre-activation.
    function: Function | None = field(default=None, repr=False, compare=False)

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
SIGMOID = Activation("sigmoid", 0, 1, _logistic)
LEAKY_RELU = Activation("leaky_relu", function=lambda z: np.maximum(z, LEAK * z))
ELU = Activation("elu", lowest=-1, function=lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)))
GELU = Activation("gelu", lowest=-0.169972)  # z·Φ(z), which is least at z = −0.752
SILU = Activation("silu", lowest=-0.278465)  # z·sigmoid(z), which is least at z = −1.278

# The choices for hidden layers.
ACTIVATIONS = {
    activation.name: activation
    for activation in (TANH, RELU, SOFTSIGN, SOFTPLUS, LINEAR, SIGMOID, LEAKY_RELU, ELU, GELU, SILU)
}

SOFTMAX = Activation("softmax", 0, 1, _logistic)  # each output is the logistic function of its own log-odds
UNKNOWN = Activation("unknown")  # whatever else a user's layer ends in
