"""Each activation function on machine vectors, with its slope written in terms of its output."""

from collections.abc import Callable
from typing import NamedTuple

from ibrun.models.activations import LINEAR, RELU, SOFTPLUS, SOFTSIGN, TANH
from ibrun.simd.functions import exp, log, tanh
from ibrun.simd.vectors import Vectors


class Nonlinearity(NamedTuple):
    """An activation function's two directions."""

    forward: Callable[[Vectors], Vectors]  # pre-activations to outputs
    backward: Callable[[Vectors, Vectors], Vectors]  # (outputs, the gradient at them) to the deltas


def _tanh_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is 1 − output²."""
    return gradient * (-output).fma(output, 1.0)


def _relu(z: Vectors) -> Vectors:
    return z.at_least(0.0)


def _relu_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is 1 where the output is positive, and 0 elsewhere."""
    return output.where(">", 0.0, gradient, 0.0)


def _softsign(z: Vectors) -> Vectors:
    return z / (abs(z) + 1.0)


def _softsign_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is (1 − |output|)²."""
    rest = 1.0 - abs(output)
    return gradient * rest * rest


def _softplus(z: Vectors) -> Vectors:
    """ln(1 + e^z), written so that it cannot overflow."""
    return z.at_least(0.0) + log(exp(-abs(z)) + 1.0)


def _softplus_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is 1 − e^−output."""
    return gradient * (1.0 - exp(-output))


NONLINEARITIES = {
    TANH: Nonlinearity(tanh, _tanh_backward),
    RELU: Nonlinearity(_relu, _relu_backward),
    SOFTSIGN: Nonlinearity(_softsign, _softsign_backward),
    SOFTPLUS: Nonlinearity(_softplus, _softplus_backward),
    LINEAR: Nonlinearity(lambda z: z, lambda output, gradient: gradient),
}
