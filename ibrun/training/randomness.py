"""Batch order and Langevin noise for both engines, and the seeds of the fused engine's layer noise and dropout.

The generator is counter-based: each number is a function of a network's key and a counter. None depends on threads,
on other networks or on where a run was interrupted.
A key's even streams shuffle the epochs, and its odd streams give the Langevin noise. The streams of the key's
bitwise complement seed the layers' noise and dropout.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.simd.compiling import compiled, inlined

# These are the constants of SplitMix64.
_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)

# A random word of 64 bits is used as two halves.
_HALF_BITS = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)
_HALF_VALUES = 2**32


@inlined
def _random_word(stream: np.uint64, position: int) -> np.uint64:
    """Return an output of SplitMix64 (Steele, Lea & Flood 2014), which needs none of the earlier ones."""
    word = stream + np.uint64(position + 1) * _INCREMENT
    word = (word ^ (word >> np.uint64(30))) * _FIRST_MULTIPLIER
    word = (word ^ (word >> np.uint64(27))) * _SECOND_MULTIPLIER
    return word ^ (word >> np.uint64(31))


@inlined
def _random_below(half_word: np.uint64, bound: np.uint64) -> np.uint64:
    """Turn 32 random bits into a number in range(bound). The mask lets the compiler use a 32-bit multiplication."""
    return (half_word * (bound & _LOW_HALF)) >> _HALF_BITS


@compiled
def batch_order(sample: NDArray[np.uint32], key: np.uint64, epoch: int, order: NDArray[np.uint32]) -> None:
    """Fill ``order`` with this epoch's uniform shuffle of ``sample`` (the inside-out Fisher–Yates shuffle)."""
    stream = _random_word(key, 2 * epoch)
    examples = len(sample)

    # Draw for example i a place from 0 to i. One random word serves two examples, whose places are stored together.
    pairs = order[: examples // 2 * 2].view(np.uint64)
    for i in range(len(pairs)):
        word = _random_word(stream, i)
        first_place = _random_below(word & _LOW_HALF, np.uint64(2 * i + 1))
        second_place = _random_below(word >> _HALF_BITS, np.uint64(2 * i + 2))
        pairs[i] = first_place | (second_place << _HALF_BITS)
    if examples % 2:
        word = _random_word(stream, len(pairs))
        order[examples - 1] = _random_below(word & _LOW_HALF, np.uint64(examples))

    # Put each example in its place, and move the one that stood there to the end.
    for i in range(examples):
        place = order[i]
        order[i] = order[place]
        order[place] = sample[i]


@compiled(fastmath=True)
def langevin_noise(key: np.uint64, step: int, noise: NDArray[np.float32]) -> None:
    """Fill ``noise`` with this step's standard normal numbers, two at a time by the Box–Muller transform."""
    stream = _random_word(key, 2 * step + 1)
    for i in range(0, len(noise), 2):
        word = _random_word(stream, i)
        uniform = np.float32(((word >> _HALF_BITS) + 1.0) / _HALF_VALUES)  # This is never 0.
        radius = np.sqrt(np.float32(-2) * np.log(uniform))
        angle = np.float32(np.uint32(word) * (2 * np.pi / _HALF_VALUES))

        noise[i] = radius * np.cos(angle)
        if i + 1 < len(noise):
            noise[i + 1] = radius * np.sin(angle)


@compiled
def layer_noise_seeds(key: np.uint64, step: int, rows: NDArray[np.uint32], seeds: NDArray[np.uint32]) -> None:
    """Fill the first columns of ``seeds`` (2, example) with random bits for these rows of the dataset at this step."""
    stream = _random_word(~key, step)
    for i in range(len(rows)):
        word = _random_word(stream, rows[i])
        seeds[0, i] = word & _LOW_HALF
        seeds[1, i] = word >> _HALF_BITS
