"""Generalisation bounds: input compression, the classical covering bound, the finite-sample IB curve and binary KL."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr, wrightomega

from ibrun.errors import UserError
from ibrun.theory.bottleneck import Curve
from ibrun.theory.information import LN2, Array, check_positive

_ROUNDING = 1e-6  # A measured information may lie this many bits below 0.
_EVEN_RATES = 257  # The finite-sample curve is given at this many evenly spaced rates, besides its corners.
_TINY = 1e-300  # This stands for a segment's height or width of 0.
_BISECTIONS = 60  # This many bisections reach the spacing of float64 near 1.


def input_compression_bound(mi_xt: ArrayLike, examples: ArrayLike, delta: float = 0.05) -> Array:
    """Compute ε = √((2^I(X;T) + ln(1/δ)) / 2m). This is Tishby's conjecture, not a theorem.

    Args:
        mi_xt: I(X;T) in bits. NaN passes through.
        examples: The number m of training examples. The two arrays broadcast.
        delta: The probability δ that the bound fails.

    Returns:
        The conjectured largest gap between test and training error, as a fraction. 1 or more says nothing.

    Example:
        >>> input_compression_bound([4, 12], examples=1000).round(3).tolist()
        [0.097, 1.432]
    """
    rate = np.asarray(mi_xt, dtype=np.float64)
    if (rate < -_ROUNDING).any():
        raise UserError(f"mi_xt is an information in bits, so it cannot be {np.nanmin(rate)}.")
    check_positive(examples=examples)
    return np.sqrt((2**rate + _log_inverse(delta)) / (2 * np.asarray(examples, dtype=np.float64)))


def classical_bound(weights: ArrayLike, examples: ArrayLike, delta: float = 0.05) -> Array:
    """Find the ε that solves ε² = (d·ln(1/ε) + ln(1/δ)) / 2m.

    d·ln(1/ε) stands for the log size of an ε-cover of the hypotheses, without the constants of a rigorous bound.
    With ω the Wright omega function, ε² = (d/4m)·ω(ln(4m/d) + 2·ln(1/δ)/d).

    Args:
        weights: The number d of weights.
        examples: The number m of training examples. The two arrays broadcast.
        delta: The probability δ that the bound fails.

    Returns:
        The largest gap between test and training error, as a fraction.

    Example:
        >>> classical_bound(weights=250, examples=[1000, 100_000]).round(3).tolist()
        [0.36, 0.06]
    """
    check_positive(weights=weights, examples=examples)
    d = np.asarray(weights, dtype=np.float64)
    ratio = 4 * np.asarray(examples, dtype=np.float64) / d
    omega = wrightomega(np.log(ratio) + 2 * _log_inverse(delta) / d)
    return np.sqrt(omega / ratio)


def _log_inverse(delta: float) -> float:
    """Check δ, and return ln(1/δ)."""
    if not 0 < delta < 1:
        raise UserError(f"delta is the probability that the bound fails, so it must lie between 0 and 1, not {delta}.")
    return -float(np.log(delta))


@dataclass(frozen=True, eq=False)
class FiniteSampleCurve:
    """The distortion D = I(X;Y) − I(T;Y) against the rate R = I(X;T), with unlimited data and at worst."""

    rate: Array
    distortion: Array  # D(R), with unlimited data
    worst_case: Array  # D(R) + c·2^R·|Y|/√n
    best_rate: float  # R*, where the worst case is least
    best_distortion: float  # D*, the worst case there
    mi_xy: float

    def generalisation_gap(self, mi_ty: ArrayLike) -> Array:
        """Compute D_N − D* in bits, for a network whose output has this I(T;Y). It is negative if that beats D*."""
        return self.mi_xy - np.asarray(mi_ty, dtype=np.float64) - self.best_distortion

    def complexity_gap(self, mi_xt: ArrayLike) -> Array:
        """Compute R_N − R* in bits, for a network whose output has this I(X;T)."""
        return np.asarray(mi_xt, dtype=np.float64) - self.best_rate


def finite_sample_curve(
    curve: Curve, examples: int, classes: int, constant: float, max_rate: float | None = None
) -> FiniteSampleCurve:
    """Compute the worst distortion that a sample allows, D(R) + c·2^R·|Y|/√n, and the rate at which it is least.

    This is the finite-sample curve of Tishby & Zaslavsky (2015).

    Args:
        curve: A result of `ib_curve`, which gives D(R).
        examples: The number n of training examples.
        classes: The number |Y| of classes.
        constant: The factor c, for which no value is published.
        max_rate: The last rate in bits, by default one bit past the curve's end.

    Returns:
        Rates and distortions in bits. The minimum is exact along the curve's frontier.

    Example:
        >>> from ibrun.theory import ib_curve
        >>> finite = finite_sample_curve(ib_curve(np.eye(2)), examples=400, classes=2, constant=1)
        >>> round(finite.best_rate, 3), round(finite.best_distortion, 3)
        (1.0, 0.2)
    """
    if max_rate is None:
        max_rate = curve.sufficient_rate + 1
    check_positive(examples=examples, classes=classes, constant=constant, max_rate=max_rate)
    penalty = constant * classes / np.sqrt(examples)

    def distortion(rate: Array) -> Array:
        return curve.mi_xy - curve.relevance(rate)

    def worst_case(rate: Array) -> Array:
        return distortion(rate) + penalty * 2**rate

    # On a segment of slope s the minimum lies where penalty·ln2·2^R = s, or else at an end.
    corners, relevances = curve.frontier()
    slopes = np.maximum(np.diff(relevances), _TINY) / np.maximum(np.diff(corners), _TINY)
    candidates = np.clip(np.log2(slopes / (penalty * LN2)), corners[:-1], corners[1:])
    best_rate = candidates[worst_case(candidates).argmin()]

    special_rates = np.append(corners, best_rate)
    rates = np.union1d(np.linspace(0, max_rate, _EVEN_RATES), special_rates[special_rates <= max_rate])
    return FiniteSampleCurve(
        rate=rates,
        distortion=distortion(rates),
        worst_case=worst_case(rates),
        best_rate=float(best_rate),
        best_distortion=float(worst_case(best_rate)),
        mi_xy=curve.mi_xy,
    )


def binary_kl(observed: ArrayLike, probability: ArrayLike) -> Array:
    """Compute kl(q ‖ p) = q·ln(q/p) + (1 − q)·ln((1 − q)/(1 − p)), the binary KL divergence in nats.

    Args:
        observed: The frequency q, from 0 to 1.
        probability: The probability p, from 0 to 1. The two arrays broadcast.

    Example:
        >>> round(float(binary_kl(0, 0.5)), 4)
        0.6931
    """
    q = np.asarray(observed, dtype=np.float64)
    p = np.asarray(probability, dtype=np.float64)
    return rel_entr(q, p) + rel_entr(1 - q, 1 - p)


def inverse_binary_kl(observed: ArrayLike, nats: ArrayLike) -> Array:
    """Find the largest p with kl(q ‖ p) ≤ nats, by bisection.

    The inverse binary KL turns a bound on the divergence into a bound on an error rate. The result is rounded up, so
    the bound stays valid.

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
