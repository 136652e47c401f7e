"""Activation functions. One entry of ``ACTIVATIONS`` gives both engines and all estimators what they need of one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import scipy  # SciPy imports ``scipy.special`` only when it is first used.

# The fused kernel passes its ``simd.vectors.Vectors``, and the module ``simd.functions`` as the argument ``simd``.
# Importing either here would load Numba at start-up.
type _Vectors = Any

_LEAK = 0.01  # This is torch's default for the leaky ReLU's slope below 0.


@dataclass(frozen=True)
class Activation:
    """An elementwise function y = f(z) of a layer's pre-activations z.

    The fused engine needs either ``forward`` and ``backward``, or ``with_slope``. An activation that has neither is
    trained by the torch engine.

    Attributes:
        name: The value of ``architecture.activation``, and the function's name in ``torch.nn.functional``.
        lowest: The lower end of the function's range.
        highest: The upper end of the function's range.
        function: Computes f(z) in NumPy, if f is known and monotonic, so that it maps bins of z to bins of y.
        non_monotonic: Computes f(z) in NumPy, if f falls and rises.
        forward: Writes the instructions for f(z), from (z, simd).
        backward: Writes the instructions for gradient · f'(z), from (y, gradient, simd).
        with_slope: Writes the instructions for f(z) and f'(z), from (z, simd), where y does not determine f'(z).
    """

    name: str
    lowest: float = -math.inf
    highest: float = math.inf
    function: Callable[[Any], Any] | None = field(default=None, repr=False, compare=False)
    non_monotonic: Any = field(default=None, repr=False, compare=False)
    forward: Any = field(default=None, repr=False, compare=False)
    backward: Any = field(default=None, repr=False, compare=False)
    with_slope: Any = field(default=None, repr=False, compare=False)

    @property
    def bounded(self) -> bool:
        """Whether the values stay within [−1, 1]."""
        return self.lowest >= -1 and self.highest <= 1


def _sigmoid(z: _Vectors, simd: ModuleType) -> _Vectors:
    """Compute 1/(1 + e^−z) in a form that cannot overflow."""
    odds = simd.exp(-abs(z))
    return z.where("<", 0.0, odds, 1.0) / (odds + 1.0)


def _softsign_backward(y: _Vectors, gradient: _Vectors, simd: ModuleType) -> _Vectors:
    """Multiply the gradient by the slope (1 − |y|)²."""
    rest = 1.0 - abs(y)
    return gradient * rest * rest


def _gelu(z: _Vectors, simd: ModuleType) -> tuple[_Vectors, _Vectors]:
    """Compute z·Φ(z) and its slope Φ(z) + z·φ(z), for the standard normal distribution Φ and its density φ."""
    bell = simd.exp(z * z * -0.5)
    tail = simd.normal_tail(abs(z), bell)
    cdf = z.where("<", 0.0, tail, 1.0 - tail)
    return z * cdf, (z * bell).fma(1 / math.sqrt(2 * math.pi), cdf)


def _silu(z: _Vectors, simd: ModuleType) -> tuple[_Vectors, _Vectors]:
    """Compute y = z·sigmoid(z) and its slope sigmoid(z) + y·(1 − sigmoid(z))."""
    gate = _sigmoid(z, simd)
    y = z * gate
    return y, y.fma(1.0 - gate, gate)


# These are the choices for hidden layers. On vectors, a.fma(b, c) is a·b + c, and a.where(">", b, c, d) is c where
# a > b and d elsewhere.
_HIDDEN = (
    Activation(
        "tanh",
        lowest=-1,
        highest=1,
        function=np.tanh,
        forward=lambda z, simd: simd.tanh(z),
        backward=lambda y, gradient, simd: gradient * (-y).fma(y, 1.0),  # f' = 1 − y²
    ),
    Activation(
        "relu",
        lowest=0,
        function=lambda z: np.maximum(z, 0),
        forward=lambda z, simd: z.at_least(0.0),
        backward=lambda y, gradient, simd: y.where(">", 0.0, gradient, 0.0),
    ),
    Activation(
        "softsign",
        lowest=-1,
        highest=1,
        function=lambda z: z / (1 + np.abs(z)),
        forward=lambda z, simd: z / (abs(z) + 1.0),
        backward=_softsign_backward,
    ),
    Activation(
        "softplus",
        lowest=0,
        function=lambda z: np.logaddexp(0, z),
        forward=lambda z, simd: z.at_least(0.0) + simd.log(simd.exp(-abs(z)) + 1.0),  # This form cannot overflow.
        backward=lambda y, gradient, simd: gradient * (1.0 - simd.exp(-y)),  # f' = 1 − e^−y
    ),
    Activation(
        "linear",
        function=lambda z: z,
        forward=lambda z, simd: z,
        backward=lambda y, gradient, simd: gradient,
    ),
    Activation(
        "sigmoid",
        lowest=0,
        highest=1,
        function=lambda z: 1 / (1 + np.exp(-z)),
        forward=_sigmoid,
        backward=lambda y, gradient, simd: gradient * (-y).fma(y, y),  # f' = y − y²
    ),
    Activation(
        "leaky_relu",
        function=lambda z: np.maximum(z, _LEAK * z),
        forward=lambda z, simd: z.at_least(z * _LEAK),
        backward=lambda y, gradient, simd: y.where(">", 0.0, gradient, gradient * _LEAK),
    ),
    Activation(
        "elu",
        lowest=-1,
        function=lambda z: np.maximum(z, 0) + np.expm1(np.minimum(z, 0)),
        forward=lambda z, simd: z.where(">", 0.0, z, simd.exp(-abs(z)) - 1.0),
        backward=lambda y, gradient, simd: gradient.fma(y.at_most(0.0), gradient),  # f' = 1 + min(y, 0)
    ),
    Activation(
        "gelu",
        lowest=-0.169972,  # The minimum is at z = −0.752.
        non_monotonic=lambda z: z * scipy.special.ndtr(z),
        with_slope=_gelu,
    ),
    Activation(
        "silu",
        lowest=-0.278465,  # The minimum is at z = −1.278.
        non_monotonic=lambda z: z * scipy.special.expit(z),
        with_slope=_silu,
    ),
)
ACTIVATIONS = {activation.name: activation for activation in _HIDDEN}

TANH = ACTIVATIONS["tanh"]
LINEAR = ACTIVATIONS["linear"]
SIGMOID = ACTIVATIONS["sigmoid"]
SOFTMAX = Activation("softmax", 0, 1, SIGMOID.function)  # Each output is the sigmoid of its own log-odds.
UNKNOWN = Activation("unknown")  # This stands for whatever else a user's layer ends in.
