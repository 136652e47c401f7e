"""The input-compression bound on the generalisation gap, and the classical bound that it is meant to replace."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, wrightomega

from ibrun.errors import UserError
from ibrun.theory.information import Array

_ROUNDING = 1e-6  # bits by which a measured information may lie below 0


def input_compression_bound(mi_xt: ArrayLike, examples: ArrayLike, delta: float = 0.05) -> Array:
    """Compute ε = √((2^I(X;T) + ln(1/δ)) / 2m). This is Tishby's conjecture, not a theorem.

    Args:
        mi_xt: I(X;T) in bits. NaN passes through.
        examples: The number m of training examples. The two arrays broadcast.
        delta: The chance δ that the bound fails.

    Returns:
        The conjectured largest gap between test and training error, as a fraction. 1 or more says nothing.

    Example:
        >>> input_compression_bound([4, 12], examples=1000).round(3).tolist()
        [0.097, 1.432]
    """
    rate = np.asarray(mi_xt, dtype=np.float64)
    if (rate < -_ROUNDING).any():
        raise UserError(f"mi_xt is an information in bits, so it cannot be {np.nanmin(rate)}.")
    confidence = _log_inverse(delta)
    m = _positive(examples, "examples")
    return np.sqrt((2**rate + confidence) / (2 * m))


def classical_bound(weights: ArrayLike, examples: ArrayLike, delta: float = 0.05) -> Array:
    """Find the ε that solves ε² = (d·ln(1/ε) + ln(1/δ)) / 2m.

    d·ln(1/ε) stands for the log size of an ε-cover of the hypotheses, without the constants of a rigorous bound.
    With ω the Wright omega function, ε² = (d/4m)·ω(ln(4m/d) + 2·ln(1/δ)/d).

    Args:
        weights: The number d of weights.
        examples: The number m of training examples. The two arrays broadcast.
        delta: The chance δ that the bound fails.

    Returns:
        The largest gap between test and training error, as a fraction.

    Example:
        >>> classical_bound(weights=250, examples=[1000, 100_000]).round(3).tolist()
        [0.36, 0.06]
    """
    d = _positive(weights, "weights")
    m = _positive(examples, "examples")
    ratio = 4 * m / d
    omega = wrightomega(np.log(ratio) + 2 * _log_inverse(delta) / d)
    return np.sqrt(omega / ratio)


def _log_inverse(delta: float) -> float:
    """Check δ, and return ln(1/δ)."""
    if not 0 < delta < 1:
        raise UserError(f"delta is the chance that the bound fails, so it must lie between 0 and 1, not {delta}.")
    return -float(np.log(delta))


def _positive(values: ArrayLike, name: str) -> Array:
    """Check that the argument `name` holds only finite, positive numbers, and return them as an array."""
    array = np.asarray(values, dtype=np.float64)
    if not ((array > 0) & np.isfinite(array)).all():
        raise UserError(f"{name} must be positive, not {values!r}.")
    return array


# The KL divergence of two coins, and its inverse, which turns a bound on that divergence into a bound on an error.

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


def inverse_binary_kl(observed: ArrayLike, nats: ArrayLike) -> Array:
    """Find the largest p with kl(q ‖ p) ≤ nats. The result is rounded up, so a bound stays a bound.

    Args:
        observed: The frequency q, from 0 to 1.
        nats: The limit on the divergence. The two arrays broadcast.

    Example:
        >>> round(float(inverse_binary_kl(0, nats=np.log(2))), 4)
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
