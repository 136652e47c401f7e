"""Checking, normalising and merging probability tables."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.errors import UserError

Array = NDArray[np.float64]

LN2 = float(np.log(2))  # nats in a bit

_IGNORED_BITS = 12  # of a float64's 52 bits of mantissa, when rows are compared; that leaves 12 decimal digits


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


def without_empty_classes(pxy: Array) -> Array:
    """Drop the columns of a joint table (x, y) that hold only zeros."""
    return pxy[:, pxy.any(axis=0)]


def merge_rows(pxy: Array) -> tuple[Array, NDArray[np.intp]]:
    """Add up the rows of a joint table (x, y) that have equal p(y|x), to 12 significant digits.

    Returns the merged table and each row's place in it. Rows of zeros are given place 0.
    """
    px = pxy.sum(axis=1)
    present = np.flatnonzero(px)
    conditional = pxy[present] / px[present, None] + 0.0  # the addition turns −0 into 0

    # Read the floats as integers, and round off their last bits.
    half = 1 << (_IGNORED_BITS - 1)
    keys = (conditional.view(np.int64) + half) >> _IGNORED_BITS

    # In sorted order, a new place starts wherever a row differs from the one before.
    order = np.lexsort(keys.T)
    differs = (keys[order[1:]] != keys[order[:-1]]).any(axis=1)
    place = np.zeros(len(pxy), np.intp)
    place[present[order[1:]]] = differs.cumsum()
    return sum_rows(pxy, place), place


def sum_rows(table: Array, groups: NDArray[np.integer]) -> Array:
    """Add up the rows of a table (row, column) within each of the groups 0, 1, …"""
    columns = [np.bincount(groups, weights=column) for column in table.T]
    return np.stack(columns, axis=1).astype(np.float64, copy=False)
