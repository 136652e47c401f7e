"""The least I(X;Y) that low-order statistics force (Globerson, Stark, Vaadia & Tishby 2009).

Let φ(x) span the functions of single features (first order) or of pairs (second order), and m_y = E[φ(X)·1(Y=y)].
By convex duality, the greatest H(Y|X) among distributions with these moments is

    min over λ of   max_x s(x) − Σ_y λ_y·m_y        s(x) = ln Σ_y exp(λ_y·φ(x))

so every λ proves a lower bound on the information. The exponential method of multipliers smooths the max to
(1/η)·ln Σ q(x)·exp(η·s(x)), minimises that by Newton steps, and then moves q to the softmax. An inverse temperature
of η = 1 is close to the paper's alternating projections. Raising η fourfold each round takes at most ten rounds.
"""

import math
import warnings
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError
from ibrun.theory.information import (
    LN2,
    Array,
    ConvergenceWarning,
    check_positive,
    distribution,
    entropy,
    mutual_information,
)

MAX_STATES = 2**16  # combinations of the features' values
MAX_MULTIPLIERS = 1000

_INVERSE_TEMPERATURES = 4.0 ** np.arange(10)  # η in each round
_STOPPING = {"gtol": 1e-8, "maxiter": 100}
_NEGLIGIBLE_LOG_Q = -50  # Less likely states are left out of the Hessian.
_RIDGE = 1e-11  # The ridge keeps the Hessian invertible, although a constant added to every logit changes nothing.


@dataclass(frozen=True)
class MinimumInformation:
    """The least information that the statistics allow."""

    bits: float  # a proven lower bound on I(X;Y), converged or not
    gap: float  # how far below the exact minimum it may be, in bits
    converged: bool


def minimum_information(
    inputs: ArrayLike, targets: ArrayLike, order: int, tolerance: float = 1e-5
) -> MinimumInformation:
    """Find the least I(X;Y) among the distributions that share the data's low-order statistics.

    X ranges over every combination of the features' values, whether the rows hold it or not.

    Args:
        inputs: Discrete features, as (row, feature).
        targets: p(y|x) as (row, class) or, for rows that are not equally likely, p(x,y).
        order: 1 keeps p(y) and every p(x_i|y), and 2 keeps every p(x_i,x_j|y) as well.
        tolerance: How far the result may lie below the exact minimum, in bits.

    Returns:
        A lower bound on I(X;Y) in bits, and how close it is to the minimum.

    Example:
        Neither input of an exclusive or tells anything by itself, but the pair does.

        >>> inputs = [[0, 0], [0, 1], [1, 0], [1, 1]]
        >>> targets = np.eye(2)[[0, 1, 1, 0]]
        >>> [round(minimum_information(inputs, targets, order).bits, 3) for order in (1, 2)]
        [0.0, 1.0]
    """
    pxy = distribution(targets, "targets", axes=2)
    pxy = pxy[:, pxy.any(axis=0)]
    check_positive(tolerance=tolerance)
    if order not in (1, 2):
        raise UserError(f"order must be 1 or 2, not {order}.")

    row_states, levels = _states(np.asarray(inputs), rows=len(pxy))
    basis = _basis(levels, order, classes=pxy.shape[1])
    moments = pxy.T @ basis[row_states]
    label_entropy = entropy(pxy.sum(axis=0))

    multipliers = np.zeros(moments.size)
    log_q = np.full(len(basis), -np.log(len(basis)))
    bits = 0.0
    gap = np.inf
    for inverse_temperature in _INVERSE_TEMPERATURES:
        # Minimise the smoothed dual by Newton steps within a trust region, and move q to its softmax.
        dual = _Dual(basis, moments, log_q, inverse_temperature)
        multipliers = scipy.optimize.minimize(
            dual.value_and_gradient, multipliers, jac=True, hess=dual.hessian, method="trust-exact", options=_STOPPING
        ).x
        terms = dual.terms(multipliers)
        log_q = terms.log_q

        # The exact dual at these multipliers proves a lower bound.
        most_conditional_entropy = float(terms.score.max() - multipliers @ moments.ravel()) / LN2
        bits = max(bits, label_entropy - most_conditional_entropy)

        # q(x)·q(y|x) has the right moments up to the gradient, so its information bounds the minimum from above.
        _, gradient = dual.value_and_gradient(multipliers)
        upper_bound = mutual_information(np.exp(log_q)[:, None] * terms.posterior)
        gap = abs(upper_bound - bits) + float(np.abs(gradient).max())
        if gap <= tolerance:
            return MinimumInformation(bits, gap, converged=True)

    message = f"The minimum information has not converged: {bits:.6f} bits is a lower bound, about {gap:.2g} too low."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return MinimumInformation(bits, gap, converged=False)


class _DualTerms(NamedTuple):
    """The parts of the smoothed dual at one λ."""

    score: Array  # s(x)
    log_q: Array  # the logarithm of the next q(x)
    posterior: Array  # q(y|x), as (state, class)
    smoothed_max: float  # of s(x)


@dataclass(frozen=True, eq=False)
class _Dual:
    """The smoothed dual as a function of the flattened multipliers λ (class, φ), in nats."""

    basis: Array  # φ(x), as (state, φ)
    moments: Array  # m_y, as (class, φ)
    log_q: Array  # (state,)
    inverse_temperature: float  # η

    def terms(self, multipliers: Array) -> _DualTerms:
        """Compute the parts that the value and its derivatives share."""
        logits = self.basis @ multipliers.reshape(self.moments.shape).T
        score = np.logaddexp.reduce(logits, axis=1)
        tilted = self.log_q + self.inverse_temperature * score
        log_total = scipy.special.logsumexp(tilted)
        return _DualTerms(
            score=score,
            log_q=tilted - log_total,
            posterior=np.exp(logits - score[:, None]),
            smoothed_max=log_total / self.inverse_temperature,
        )

    def value_and_gradient(self, multipliers: Array) -> tuple[float, Array]:
        """Compute the dual and its gradient, which is the error in the moments of q(x)·q(y|x)."""
        terms = self.terms(multipliers)
        value = terms.smoothed_max - float(multipliers @ self.moments.ravel())
        gradient = (np.exp(terms.log_q) * terms.posterior.T) @ self.basis - self.moments
        return value, gradient.ravel()

    def hessian(self, multipliers: Array) -> Array:
        """Compute the dual's second derivatives: the mean of ∇²s under q, plus η times the covariance of ∇s."""
        terms = self.terms(multipliers)
        likely = terms.log_q > _NEGLIGIBLE_LOG_Q
        q = np.exp(terms.log_q[likely])
        posterior = terms.posterior[likely]
        basis = self.basis[likely]

        slopes = _row_products(posterior, basis)  # ∇s(x)
        mean_slope = q @ slopes
        weighted_slopes = np.sqrt(q)[:, None] * slopes

        # ∇²s is a block for each class, minus the outer product of ∇s.
        class_blocks = [(basis.T * (q * py_x)) @ basis for py_x in posterior.T]
        return (
            scipy.linalg.block_diag(*class_blocks)
            + (self.inverse_temperature - 1) * (weighted_slopes.T @ weighted_slopes)
            - self.inverse_temperature * np.outer(mean_slope, mean_slope)
            + _RIDGE * self.inverse_temperature * np.eye(len(mean_slope))
        )


def _row_products(first: Array, second: Array) -> Array:
    """Multiply, within each row, every column of `first` by every column of `second`."""
    return (first[:, :, None] * second[:, None, :]).reshape(len(first), -1)


def _states(inputs: NDArray[np.generic], rows: int) -> tuple[NDArray[np.intp], list[int]]:
    """Find each row's index among all combinations of values, and each feature's number of values."""
    if inputs.ndim != 2 or len(inputs) != rows or not inputs.size:
        raise UserError(f"inputs must have shape ({rows}, features), as targets has {rows} rows, not {inputs.shape}.")
    if inputs.dtype.kind == "f" and np.isnan(inputs).any():
        raise UserError("inputs holds NaN. Fill in or drop the rows with missing values.")

    # Number each feature's values from 0. Constant features tell nothing, but one feature must stay.
    all_digits = [np.unique(column, return_inverse=True)[1] for column in inputs.T]
    digits = [column for column in all_digits if column.any()] or all_digits[:1]

    levels = [int(column.max()) + 1 for column in digits]
    if math.prod(levels) > MAX_STATES:
        raise UserError(
            f"The minimum information needs discrete features with at most {MAX_STATES} combinations of values, and "
            f"these have 2^{sum(map(math.log2, levels)):.0f}. Use fewer features, or bin them."
        )
    return np.asarray(np.ravel_multi_index(digits, levels)), levels


def _basis(levels: list[int], order: int, classes: int) -> Array:
    """Build φ as (state, φ): a constant, orthonormal contrasts of each feature and, at order 2, their products."""
    contrast_counts = [count - 1 for count in levels]
    functions = 1 + sum(contrast_counts)
    if order == 2:
        functions += sum(first * second for first, second in combinations(contrast_counts, 2))
    if functions * classes > MAX_MULTIPLIERS:
        raise UserError(
            f"Order {order} has {functions * classes} constraints on these data, and the limit is {MAX_MULTIPLIERS}. "
            "Use fewer features, values or classes."
        )

    digits = np.indices(levels).reshape(len(levels), -1)  # (feature, state)
    contrasts = [
        np.sqrt(count) * scipy.linalg.helmert(count).T[digit] for count, digit in zip(levels, digits, strict=True)
    ]
    columns = [np.ones((digits.shape[1], 1)), *contrasts]
    if order == 2:
        columns += [_row_products(first, second) for first, second in combinations(contrasts, 2)]
    return np.hstack(columns)
