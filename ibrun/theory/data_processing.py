"""The data-processing inequality along a network: no layer holds more about X, or about Y, than the one before."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ibrun.errors import UserError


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

    True informations never do. Binned ones can, because a layer reads its predecessor's values and not their bins.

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
