"""Any estimator's result on plain arrays."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ibrun.datasets.dataset import one_hot
from ibrun.errors import UserError
from ibrun.estimators.choice import choose_estimator
from ibrun.estimators.estimator import DataFacts, LayerValues, check_sampling
from ibrun.estimators.labels import arrange_labels
from ibrun.models.activations import ACTIVATIONS, SIGMOID, SOFTMAX, TANH, UNKNOWN, Activation
from ibrun.models.model import MeasuredLayer

MOST_TARGETS = 2**28  # rows times classes

_ACTIVATIONS = {SIGMOID.name: SIGMOID, SOFTMAX.name: SOFTMAX} | ACTIVATIONS
_PROBABILITY_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Information:
    """A layer's place in the information plane, in bits."""

    mi_xt: float  # I(X;T), or an upper bound on it
    mi_xt_lower: float | None  # None if the estimator gives no lower bound
    mi_ty: float  # I(T;Y), or a lower bound on it
    estimator: str  # as a figure's caption names it


def estimate(
    activations: ArrayLike,
    labels: ArrayLike,
    estimator: str = "auto",
    *,
    exhaustive: bool = False,
    activation: str | None = None,
    **keys: Any,
) -> Information:
    """Estimate what one layer holds about its inputs and their labels.

    Args:
        activations: An array or tensor with a row for each example. Further axes are flattened. For bounds that hold
            on new data, pass examples that the network did not train on.
        labels: Each row's class, as a number or a word, or p(y|x) as (row, class).
        estimator: An option of ``estimator=``. The default is ``variational``, or ``binning`` if ``exhaustive``.
        exhaustive: Whether the rows are the whole input distribution, each equally likely, and not a sample of it.
        activation: The function that gave the values, such as ``"relu"``. ``preactivation`` needs it.
        **keys: The estimator's keys, such as ``variance`` or ``bins``.

    Returns:
        ``mi_xt``, ``mi_xt_lower`` and ``mi_ty``, in bits.

    Example:
        >>> bits = estimate([-1.0, 1.0], ["no", "yes"], "variational", variance=1, exhaustive=True)
        >>> round(bits.mi_ty, 1)
        0.5
    """
    values = _as_values(activations)
    targets = _as_targets(labels, rows=len(values))
    chosen = choose_estimator(estimator, keys, DataFacts(exhaustive=exhaustive, complete=exhaustive)).estimator

    layer = MeasuredLayer("the activations", values.shape[1], _activation(activation, values, chosen.name))
    check_sampling(chosen, [layer])
    chosen.check([layer], len(values))

    block = np.ascontiguousarray(values.T[None])
    found = chosen.estimate(LayerValues(layer, block, range(layer.units)), arrange_labels(targets))
    bits = {name: float(snapshots[0]) for name, snapshots in found.items()}
    if np.isnan(bits["mi_xt"]):
        raise UserError(f"These activations are too large to measure with {chosen.caption()}. Scale them down.")
    return Information(bits["mi_xt"], bits.get("mi_xt_lower"), bits["mi_ty"], chosen.caption())


def _as_array(given: Any, name: str) -> NDArray[Any]:
    """Convert a tensor, on any device and with any gradient, or whatever NumPy can convert."""
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        given = given.float() if given.is_floating_point() else given  # NumPy has no bfloat16
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The {name} must be one array, with rows of equal length: {error}") from error
    if array.ndim == 0 or array.size == 0:
        raise UserError(f"The {name} must have a row for each example, but their shape is {array.shape}.")
    return array


def _as_values(activations: ArrayLike) -> NDArray[np.float32]:
    """Check the activations, and return them as (row, unit)."""
    array = _as_array(activations, "activations")
    if array.dtype.kind not in "biuf":
        raise UserError(f"The activations must be real numbers, not {array.dtype}.")

    with np.errstate(over="ignore"):
        values = array.reshape(len(array), -1).astype(np.float32, copy=False)
    unsound = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(unsound):
        raise UserError(f"Row {unsound[0]} of the activations is not finite in float32. Leave such rows out.")
    return values


def _as_targets(labels: ArrayLike, rows: int) -> NDArray[np.float32]:
    """Check the labels, and return p(y|x) as (row, class)."""
    array = _as_array(labels, "labels")
    if len(array) != rows:
        raise UserError(f"There are {rows:,} rows of activations, but {len(array):,} labels. Give one for each row.")
    if array.size > rows:
        return _as_probabilities(array)

    array = array.ravel()
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.round(array))).all():
        raise UserError(
            "The labels must be classes, but some are fractions or missing. Cut numbers into classes first."
        )
    names, classes = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
    if rows * len(names) > MOST_TARGETS:
        raise UserError(
            f"The {rows:,} labels hold {len(names):,} classes, which is too many. Merge some, or pass fewer."
        )
    return one_hot(classes, len(names))


def _as_probabilities(array: NDArray[Any]) -> NDArray[np.float32]:
    """Check labels that come as a table."""
    if array.ndim == 2 and array.dtype.kind in "biuf":
        targets = array.astype(np.float32)
        if (targets >= 0).all() and np.allclose(targets.sum(axis=1), 1, atol=_PROBABILITY_TOLERANCE):
            return targets
    raise UserError(f"Labels of shape {array.shape} must be probabilities that sum to 1 in each row. Or pass classes.")


def _activation(name: str | None, values: NDArray[np.float32], estimator: str) -> Activation:
    """Look up the activation function. Without a name, only whether the values stay within [−1, 1] is known."""
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]
    if name is not None or estimator == "preactivation":
        raise UserError(f"activation must be one of {', '.join(_ACTIVATIONS)}, not {name!r}.")
    if np.abs(values).max() <= 1:
        return Activation(UNKNOWN.name, TANH.lowest, TANH.highest)
    return UNKNOWN
