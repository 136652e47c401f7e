"""Entropies and divergences of discrete distributions, in bits (Cover & Thomas, Elements of Information Theory).

Every table may hold probabilities or counts, because it is divided by its sum. The argument checks and the operations
on tables that the rest of `ibrun.theory` shares are here too.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import entr, rel_entr

from ibrun.errors import UserError

Array = NDArray[np.float64]

LN2 = float(np.log(2))  # nats in a bit

_IGNORED_BITS = 12  # Comparing rows ignores this many of a float64's 52 mantissa bits, which leaves 12 decimal digits.


class ConvergenceWarning(UserWarning):
    """An iteration stopped short of its tolerance. The result's `converged` says where."""


def distribution(table: ArrayLike, name: str, axes: int | None = None) -> Array:
    """Check a user's probabilities or counts, and divide them by their sum. Errors call the table `name`."""
    try:
        values = np.asarray(table, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be a rectangular array of probabilities or counts ({error}).") from error

    if axes is not None and values.ndim != axes:
        raise UserError(f"{name} must have {axes} axes, but its shape is {values.shape}.")
    invalid = ~np.isfinite(values) | (values < 0)
    if invalid.any():
        raise UserError(f"{name} holds {values[invalid][0]}. Give finite, non-negative probabilities or counts.")
    if not values.any():
        raise UserError(f"{name} sums to zero. Give at least one positive probability or count.")

    return values / values.sum()


def check_positive(**arguments: ArrayLike) -> None:
    """Raise a UserError unless each of these named arguments holds only finite, positive numbers."""
    for name, value in arguments.items():
        array = np.asarray(value, dtype=np.float64)
        if not (np.isfinite(array) & (array > 0)).all():
            raise UserError(f"{name} must be positive and finite, not {value!r}.")


def merge_rows(pxy: Array) -> tuple[Array, NDArray[np.intp]]:
    """Add up the rows of a joint table (x, y) that have equal p(y|x), to 12 significant digits.

    Returns the merged table and each row's index in that table. Rows of zeros get index 0.
    """
    px = pxy.sum(axis=1)
    present = np.flatnonzero(px)
    conditional = pxy[present] / px[present, None] + 0.0  # the addition turns −0 into 0

    # Read the floats as integers, and round off their last bits.
    half = 1 << (_IGNORED_BITS - 1)
    keys = (conditional.view(np.int64) + half) >> _IGNORED_BITS

    # In sorted order, a new merged row starts wherever a row differs from the one before.
    order = np.lexsort(keys.T)
    differs = (keys[order[1:]] != keys[order[:-1]]).any(axis=1)
    index = np.zeros(len(pxy), np.intp)
    index[present[order[1:]]] = differs.cumsum()
    return sum_rows(pxy, index), index


def sum_rows(table: Array, groups: NDArray[np.integer]) -> Array:
    """Add up the rows of a table (row, column) within each of the groups 0, 1, …"""
    columns = [np.bincount(groups, weights=column) for column in table.T]
    return np.stack(columns, axis=1).astype(np.float64, copy=False)


def entropy(p: ArrayLike) -> float:
    """Compute the entropy H = −Σ p log₂ p, in bits.

    Args:
        p: Probabilities or counts, in an array of any shape.

    Example:
        >>> entropy([1, 1, 1, 1])
        2.0
    """
    nats = float(entr(distribution(p, "p")).sum())
    return max(0.0, nats / LN2)


def joint_entropy(pxy: ArrayLike) -> float:
    """Compute the joint entropy H(X,Y) = −Σ p(x,y) log₂ p(x,y), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y).

    Example:
        >>> round(joint_entropy([[1, 1], [0, 2]]), 3)
        1.5
    """
    return entropy(distribution(pxy, "pxy", axes=2))


def conditional_entropy(pxy: ArrayLike) -> float:
    """Compute the conditional entropy H(Y|X) = H(X,Y) − H(X), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y). Transpose the table for H(X|Y).

    Example:
        >>> round(conditional_entropy([[1, 1], [0, 2]]), 3)
        0.5
    """
    joint = distribution(pxy, "pxy", axes=2)
    return max(0.0, entropy(joint) - entropy(joint.sum(axis=1)))


def mutual_information(pxy: ArrayLike) -> float:
    """Compute the mutual information I(X;Y) = H(X) + H(Y) − H(X,Y), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y).

    Example:
        >>> round(mutual_information([[9, 1], [1, 9]]), 3)
        0.531
    """
    joint = distribution(pxy, "pxy", axes=2)
    return max(0.0, entropy(joint.sum(axis=1)) + entropy(joint.sum(axis=0)) - entropy(joint))


def kl_divergence(p: ArrayLike, q: ArrayLike) -> float:
    """Compute the divergence KL[p ‖ q] = Σ p log₂(p/q), in bits. It is infinite if q is 0 where p is not.

    Args:
        p: Probabilities or counts, in an array of any shape.
        q: Probabilities or counts, in the same shape.

    Example:
        >>> round(kl_divergence([1, 0], [1, 3]), 3)
        2.0
    """
    first, second = _two_distributions(p, q)
    nats = float(rel_entr(first, second).sum())
    return max(0.0, nats / LN2)


def js_divergence(p: ArrayLike, q: ArrayLike, weight: float = 0.5) -> float:
    """Compute the Jensen-Shannon divergence H(w·p + (1−w)·q) − w·H(p) − (1−w)·H(q), in bits.

    A coin chooses p or q, and one value is drawn from it. The divergence is I(coin; value).

    Args:
        p: Probabilities or counts, in an array of any shape.
        q: Probabilities or counts, in the same shape.
        weight: The probability w that the coin chooses p.

    Example:
        >>> round(js_divergence([1, 0], [0, 1]), 3)
        1.0
    """
    if not 0 <= weight <= 1:
        raise UserError(f"weight is the probability of choosing p, so it must lie in [0, 1], not {weight}.")
    first, second = _two_distributions(p, q)
    return mutual_information([weight * first.ravel(), (1 - weight) * second.ravel()])


def _two_distributions(p: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
    """Check and normalise two tables that must have the same shape."""
    first = distribution(p, "p")
    second = distribution(q, "q")
    if first.shape != second.shape:
        raise UserError(f"p and q must have one shape, not {first.shape} and {second.shape}.")
    return first, second


@dataclass(frozen=True)
class Violations:
    """How often, and by how much, information rose from one layer to the next."""

    count: int
    comparisons: int  # pairs of successive layers that were compared
    skipped: int  # pairs that hold a NaN or an infinity
    largest: float  # the greatest rise, in bits; 0 if there is no violation
    by_layer: tuple[int, ...]  # entry i counts rises from layer i to layer i + 1


def data_processing_violations(information: ArrayLike, tolerance: float = 1e-6) -> Violations:
    """Count where information rises from one layer to the next.

    By the data-processing inequality, no layer holds more information about X or Y than the layer before. Binned
    estimates can violate the inequality, because a layer reads its predecessor's values and not their bins.

    Args:
        information: I(X;T) or I(T;Y) in bits, of shape (..., layer).
        tolerance: The largest rise that does not count, in bits.

    Example:
        >>> data_processing_violations([[3, 2, 1], [3, 2, 2.5]])
        Violations(count=1, comparisons=4, skipped=0, largest=0.5, by_layer=(0, 1))
    """
    values = np.asarray(information, dtype=np.float64)
    if not values.ndim or not values.shape[-1]:
        raise UserError(f"information needs a last axis of layers, but its shape is {values.shape}.")
    if not tolerance >= 0:
        raise UserError(f"tolerance must be zero or more bits, not {tolerance}.")

    layers = values.shape[-1]
    finite_values = np.where(np.isfinite(values), values, np.nan)
    rises = np.diff(finite_values.reshape(-1, layers))
    violated = rises > tolerance
    skipped = int(np.isnan(rises).sum())

    return Violations(
        count=int(violated.sum()),
        comparisons=rises.size - skipped,
        skipped=skipped,
        largest=float(rises.max(where=violated, initial=0)),
        by_layer=tuple(violated.sum(axis=0).tolist()),
    )
