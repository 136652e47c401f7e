"""The KL divergence of two coins, and its inverse, which turns a bound on that divergence into a bound on an error."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from ibrun.theory.tables import Array

_BISECTIONS = 60  # enough to reach the spacing of float64 near 1


def binary_kl(observed: ArrayLike, chance: ArrayLike) -> Array:
    """Compute kl(q ‖ p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p)), in nats.

    Args:
        observed: The frequency q, from 0 to 1.
        chance: The chance p, from 0 to 1. The two arrays broadcast.

    Example:
        >>> round(float(binary_kl(0, 0.5)), 4)
        0.6931
    """
    q = np.asarray(observed, dtype=np.float64)
    p = np.asarray(chance, dtype=np.float64)
    return rel_entr(q, p) + rel_entr(1 - q, 1 - p)


def largest_chance(observed: ArrayLike, nats: ArrayLike) -> Array:
    """Find the largest p with kl(q ‖ p) ≤ nats. The result is rounded up, so a bound stays a bound.

    Args:
        observed: The frequency q, from 0 to 1.
        nats: The limit on the divergence. The two arrays broadcast.

    Example:
        >>> round(float(largest_chance(0, nats=np.log(2))), 4)
        0.5
    """
    low = np.asarray(observed, dtype=np.float64)
    high = np.ones_like(low)

    # The divergence rises with p from q on. The upper end moves only to where the limit is certainly broken.
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        is_too_large = binary_kl(observed, middle) > np.asarray(nats)
        low = np.where(is_too_large, low, middle)
        high = np.where(is_too_large, middle, high)
    return high
