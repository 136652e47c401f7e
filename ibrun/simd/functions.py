"""Elementary functions on vectors, without calls or branches. NaN goes through tanh and exp."""

import math

from llvmlite import ir

from ibrun.simd.vectors import BITS, LANES, VECTOR, Vectors

# These describe the layout of a float32.
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_ROOT_HALF_BITS = 0x3F3504F3  # √½

# This minimax fit is tanh(x)/x = constant + numerator/denominator, in powers of x². It reaches 1 at _TANH_SATURATES.
_TANH_CONSTANT = 0.028033996
_TANH_NUMERATOR = (11.740891, 755.4971, 6635.7056)
_TANH_DENOMINATOR = (145.11147, 3118.5811, 6827.1025)  # A leading 1 is left out.
_TANH_SATURATES = 6.8864594

# These Taylor series have the highest power first.
_EXP_SERIES = [1 / math.factorial(power) for power in (6, 5, 4, 3, 2, 1, 0)]
_LOG_SERIES = [2 / power for power in (9, 7, 5, 3, 1)]  # 2·artanh(r)/r, in powers of r²

# Abramowitz & Stegun's formula 7.1.26: erfc(x) = t·polynomial(t)·exp(−x²), with t = 1/(1 + scale·x).
_ERFC_SCALE = 0.3275911
_ERFC_POLYNOMIAL = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)

_EXP_UNDERFLOWS = -88.0
# Adding this rounds a float to an integer n, and leaves the biased exponent of 2^n in its lowest bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _EXPONENT_BIAS


def _bits(value: int) -> ir.Constant:
    """Make a constant with this integer in every lane."""
    return ir.Constant(BITS, [value] * LANES)


def _polynomial(x: Vectors, leading: Vectors | float, *coefficients: float) -> Vectors:
    """Evaluate a polynomial by Horner's rule, from the highest power's coefficient down."""
    total = x.fma(leading, coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.fma(x, coefficient)
    return total


def tanh(x: Vectors) -> Vectors:
    """Compute tanh(x) as a rational function of degree 7 over 6, with a relative error below 2.5e-6."""
    x = x.at_most(_TANH_SATURATES).at_least(-_TANH_SATURATES)
    square = x * x
    numerator = _polynomial(square, *_TANH_NUMERATOR)
    denominator = _polynomial(square, square + _TANH_DENOMINATOR[0], *_TANH_DENOMINATOR[1:])
    return x * (numerator / denominator + _TANH_CONSTANT)


def exp(x: Vectors, lowest: float = _EXP_UNDERFLOWS) -> Vectors:
    """Compute exp(x) for x ≤ 0, as 2^n · exp(r) with |r| ≤ ln(2)/2. Results below the normal range are 0.

    An x below ``lowest`` counts as ``lowest``.
    """
    builder = x.builder

    def power_of_two(rounded: ir.Value) -> ir.Value:
        exponent_bits = builder.shl(builder.bitcast(rounded, BITS), _bits(_MANTISSA_BITS))
        return builder.bitcast(exponent_bits, VECTOR)

    x = x.at_least(lowest)
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    remainder = n.fma(-math.log(2), x)
    power = rounded.map(power_of_two)
    return _polynomial(remainder, *_EXP_SERIES) * power


def normal_tail(x: Vectors, bell: Vectors) -> Vectors:
    """Compute the probability that a standard normal number exceeds x ≥ 0, to within 4e-7, given bell = exp(−x²/2)."""
    t = Vectors.constant(x.builder, 1.0) / x.fma(_ERFC_SCALE / math.sqrt(2), 1.0)
    halves = [coefficient / 2 for coefficient in _ERFC_POLYNOMIAL]
    return _polynomial(t, *halves) * (t * bell)


def log(x: Vectors) -> Vectors:
    """Compute ln(x) for finite x > 0, as n·ln(2) + 2·artanh((m − 1)/(m + 1)) with x = 2^n · m and √½ ≤ m < √2."""
    builder = x.builder

    def exponent_of(value: ir.Value) -> ir.Value:
        above_root_half = builder.sub(builder.bitcast(value, BITS), _bits(_ROOT_HALF_BITS))
        return builder.ashr(above_root_half, _bits(_MANTISSA_BITS))

    def without_exponent(value: ir.Value, exponent: ir.Value) -> ir.Value:
        bits = builder.bitcast(value, BITS)
        exponent_bits = builder.shl(exponent, _bits(_MANTISSA_BITS))
        return builder.bitcast(builder.sub(bits, exponent_bits), VECTOR)

    integer_n = x.map(exponent_of)
    mantissa = x.map(without_exponent, integer_n)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    log_mantissa = _polynomial(ratio * ratio, *_LOG_SERIES) * ratio
    n = integer_n.map(lambda exponent: builder.sitofp(exponent, VECTOR))
    return n.fma(math.log(2), log_mantissa)
