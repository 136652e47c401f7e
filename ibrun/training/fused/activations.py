"""Each activation function on machine vectors, with its slope written in terms of its output where that can be."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ibrun.models.activations import ELU, GELU, LEAK, LEAKY_RELU, LINEAR, RELU, SIGMOID, SILU, SOFTPLUS, SOFTSIGN, TANH
from ibrun.simd.functions import exp, log, normal_tail, tanh
from ibrun.simd.vectors import Vectors


class Nonlinearity(NamedTuple):
    """An activation function's two directions."""

    forward: Callable[[Vectors], Vectors]  # pre-activations to outputs
    backward: Callable[[Vectors, Vectors], Vectors]  # (outputs, the gradient at them) to the deltas


class Sloped(NamedTuple):
    """The forward pass of a function that falls and rises, so that its output does not tell its slope."""

    output: Vectors
    slope: Vectors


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


def _sigmoid(z: Vectors) -> Vectors:
    """1/(1 + e^−z), written so that it cannot overflow."""
    odds = exp(-abs(z))
    return z.where("<", 0.0, odds, 1.0) / (odds + 1.0)


def _sigmoid_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is output − output²."""
    return gradient * (-output).fma(output, output)


def _leaky_relu(z: Vectors) -> Vectors:
    return z.at_least(z * LEAK)


def _leaky_relu_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is 1 where the output is positive, and LEAK elsewhere."""
    return output.where(">", 0.0, gradient, gradient * LEAK)


def _elu(z: Vectors) -> Vectors:
    """z where it is positive, and e^z − 1 elsewhere."""
    return z.where(">", 0.0, z, exp(-abs(z)) - 1.0)


def _elu_backward(output: Vectors, gradient: Vectors) -> Vectors:
    """The slope is 1 where the output is positive, and 1 + output elsewhere."""
    return gradient.fma(output.at_most(0.0), gradient)


def _gelu(z: Vectors) -> Sloped:
    """z·Φ(z), whose slope is Φ(z) + z·φ(z), for the standard normal distribution Φ and its density φ."""
    bell = exp(z * z * -0.5)
    tail = normal_tail(abs(z), bell)
    below = z.where("<", 0.0, tail, 1.0 - tail)
    return Sloped(z * below, (z * bell).fma(1 / math.sqrt(2 * math.pi), below))


def _silu(z: Vectors) -> Sloped:
    """z·sigmoid(z), whose slope is sigmoid(z) + output·(1 − sigmoid(z))."""
    gate = _sigmoid(z)
    output = z * gate
    return Sloped(output, output.fma(1.0 - gate, gate))


# The tile keeps these functions' slopes for the backward pass, in rows of their own.
WITH_KEPT_SLOPES = {GELU: _gelu, SILU: _silu}

NONLINEARITIES = {
    TANH: Nonlinearity(tanh, _tanh_backward),
    RELU: Nonlinearity(_relu, _relu_backward),
    SOFTSIGN: Nonlinearity(_softsign, _softsign_backward),
    SOFTPLUS: Nonlinearity(_softplus, _softplus_backward),
    LINEAR: Nonlinearity(lambda z: z, lambda output, gradient: gradient),
    SIGMOID: Nonlinearity(_sigmoid, _sigmoid_backward),
    LEAKY_RELU: Nonlinearity(_leaky_relu, _leaky_relu_backward),
    ELU: Nonlinearity(_elu, _elu_backward),
}
