"""Counter-based normal numbers and dropout masks, in loops that the compiler vectorises.

Noisy layers need tens of random numbers for each example in each step. The library's logarithm, sine and cosine would
take several times as long as the rest of the step, so short series replace them, with errors below 1e-5.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ibrun.simd.compiling import compiled, inlined

_GOLDEN = np.uint32(0x9E3779B9)  # This is 2³²/φ, whose multiples are spread evenly.
_FIRST_MULTIPLIER = np.uint32(0x85EBCA6B)  # The two multipliers are MurmurHash3's.
_SECOND_MULTIPLIER = np.uint32(0xC2B2AE35)

# These describe the layout of a float32.
_MANTISSA_BITS = np.int32(23)
_ROOT_HALF_BITS = np.int32(0x3F3504F3)  # √½

# These Taylor series are in powers of the square, with the highest first.
_LOG_SERIES = tuple(np.float32(2 / power) for power in (7, 5, 3, 1))  # 2·artanh(r)/r
_SINE_SERIES = tuple(np.float32((-1) ** n / math.factorial(2 * n + 1)) for n in (4, 3, 2, 1, 0))  # sin(x)/x
_COSINE_SERIES = tuple(np.float32((-1) ** n / math.factorial(2 * n)) for n in (5, 4, 3, 2, 1, 0))


@inlined
def _scrambled(word: np.uint32) -> np.uint32:
    """Hash 32 bits with MurmurHash3's finaliser."""
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(16))) * _FIRST_MULTIPLIER)
    word = np.uint32(np.uint32(word ^ (word >> np.uint32(13))) * _SECOND_MULTIPLIER)
    return np.uint32(word ^ (word >> np.uint32(16)))


@compiled(fastmath={"contract"}, forceinline=True)
def _polynomial(x: np.float32, coefficients: tuple[np.float32, ...]) -> np.float32:
    """Evaluate a polynomial by Horner's rule."""
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = total * x + coefficients[i]
    return total


@inlined
def _logarithm(x: np.float32) -> np.float32:
    """Compute ln(x) as n·ln(2) + 2·artanh((m − 1)/(m + 1)), with x = 2^n · m and √½ ≤ m < √2."""
    bits = np.float32(x).view(np.int32)
    n = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS)
    mantissa = np.int32(bits - (n << _MANTISSA_BITS)).view(np.float32)
    ratio = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    return np.float32(n) * np.float32(math.log(2)) + ratio * _polynomial(ratio * ratio, _LOG_SERIES)


@compiled(fastmath={"contract"})
def fill_normals(seeds: NDArray[np.uint32], count: int, out: NDArray[np.float32]) -> None:
    """Fill the first ``count`` columns of ``out`` (an even number of units, example) by the Box–Muller transform.

    ``seeds`` is (2, example) of random bits. An example's numbers depend on its own two seeds alone.
    """
    radius_seeds = seeds[0]
    angle_seeds = seeds[1]
    for pair in range(len(out) // 2):
        shift = np.uint32(np.uint32(pair) * _GOLDEN)
        cosines = out[2 * pair]
        sines = out[2 * pair + 1]
        for i in range(count):
            # The uniform number lies in (0, 1], so its logarithm is finite.
            radius_bits = _scrambled(np.uint32(radius_seeds[i] + shift))
            uniform = (np.float32(np.int32(radius_bits >> np.uint32(1))) + np.float32(0.5)) * np.float32(2.0**-31)
            radius = np.sqrt(np.float32(-2) * _logarithm(uniform))

            # The angle covers the right half of the circle, and its lowest bit mirrors that.
            angle_bits = np.int32(_scrambled(np.uint32(angle_seeds[i] + shift)))
            angle = np.float32(angle_bits) * np.float32(math.pi * 2.0**-32)
            mirrored = radius if angle_bits & 1 else -radius
            cosines[i] = mirrored * _polynomial(angle * angle, _COSINE_SERIES)
            sines[i] = radius * angle * _polynomial(angle * angle, _SINE_SERIES)


@compiled
def fill_dropout_factors(seeds: NDArray[np.uint32], count: int, share: float, out: NDArray[np.float32]) -> None:
    """Fill the first ``count`` columns of ``out`` (unit, example) with inverted-dropout masks.

    A factor is 0 with probability ``share``, and otherwise 1/(1 − share). The factors are independent of the normal
    numbers that ``fill_normals`` draws from the same seeds.
    """
    threshold = np.uint32(share * 2.0**32)
    scale = np.float32(1 / (1 - share))
    example_seeds = seeds[0]
    for unit in range(len(out)):
        shift = np.uint32(np.uint32(len(out) + unit) * _GOLDEN)  # This lies past the normal numbers' shifts.
        factors = out[unit]
        for i in range(count):
            bits = _scrambled(np.uint32(example_seeds[i] + shift))
            factors[i] = np.float32(0) if bits < threshold else scale


def normals(seeds: NDArray[np.uint32], units: int) -> NDArray[np.float32]:
    """Return standard normal numbers (unit, example), for seeds (2, example)."""
    out = np.empty((units + units % 2, seeds.shape[1]), np.float32)
    fill_normals(seeds, seeds.shape[1], out)
    return out[:units]
