"""``ibrun.estimate``, which runs any estimator on plain arrays, and the choice of an estimator from Python."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ibrun.datasets.dataset import are_distributions, as_array, hash_rows, one_hot
from ibrun.datasets.split import MANY_DUPLICATES
from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimator, LayerValues, OwnEstimator, check_sampling
from ibrun.estimators.labels import IGNORED_LABEL, arrange_labels, check_no_missing_label, labelled_rows
from ibrun.estimators.variational.estimator import Variational
from ibrun.models.activations import ACTIVATIONS, SIGMOID, SOFTMAX, TANH, UNKNOWN, Activation
from ibrun.models.model import MeasuredLayer
from ibrun.options.building import TARGET, Settings, complete, from_keys
from ibrun.options.user_code import signature_of

# A caller gives a shipped estimator's name, or anything that a ``_target_`` could name.
EstimatorChoice = str | Callable[..., Any]

MOST_TARGETS = 2**28  # rows times classes
_ACTIVATIONS = {SIGMOID.name: SIGMOID, SOFTMAX.name: SOFTMAX} | ACTIVATIONS


class Choice(NamedTuple):
    """An estimator that is ready to measure, and the settings to store with its results."""

    estimator: Estimator
    settings: Settings


def choose_estimator(choice: EstimatorChoice, keys: dict[str, Any], facts: DataFacts) -> Choice:
    """Check an estimator and its keys, such as ``"auto"`` and ``{"bins": 10}``, and adapt the estimator to the data."""
    if callable(choice):
        own = _own_estimator(choice, keys)
        return Choice(own.for_data(facts), {TARGET: own.caption()})
    if not isinstance(choice, str):
        raise UserError(f"estimator must be a name such as 'binning', or a function, not a {type(choice).__name__}.")

    given = {"name": choice} | keys
    estimator = from_keys(Estimator, given, "estimator")
    settings = complete(Estimator, given, "estimator")
    for key, value in keys.items():
        if value is not None and settings[key] is None:
            raise UserError(f"{key} is overridden by another of the estimator's keys. Give only one of them.")
    return Choice(estimator.for_data(facts), settings)


def _own_estimator(target: Callable[..., Any], keys: dict[str, Any]) -> Estimator:
    """Make an estimator of a user's function or class, after checking that it takes these keys."""
    leading = () if isinstance(target, type) else ("activations", "labels")
    try:
        signature_of(target).bind(*leading, **keys)
    except TypeError as error:
        call = ", ".join([*leading, *(f"{key}=..." for key in keys)])
        raise UserError(f"The estimator cannot be called as estimator({call}): {error}.") from error

    if isinstance(target, type) and issubclass(target, Estimator):
        return target(**keys)
    return OwnEstimator(function=target, keywords=keys)


@dataclass(frozen=True)
class Information:
    """A layer's place in the information plane, in bits. A value that the estimator does not give is None."""

    mi_xt: float  # I(X;T), or an upper bound on it
    mi_ty: float  # I(T;Y), or a lower bound on it
    estimator: str  # the name in a figure's caption
    mi_xt_lower: float | None = None
    mi_ty_noiseless: float | None = None  # the plateau of I(T;Y) as the noise falls
    relative_variance: float | None = None  # σ² over the mean variance, for mi_xt, mi_xt_lower and mi_ty

    # Each bound has a standard error.
    mi_xt_error: float | None = None
    mi_xt_lower_error: float | None = None
    mi_ty_error: float | None = None
    mi_ty_noiseless_error: float | None = None

    curve: pd.DataFrame | None = field(default=None, repr=False, compare=False)  # the bounds, with a row for each noise


def estimate(
    activations: ArrayLike,
    labels: ArrayLike,
    estimator: EstimatorChoice = "auto",
    *,
    exhaustive: bool = False,
    activation: str | None = None,
    groups: ArrayLike | None = None,
    **keys: Any,
) -> Information:
    """Estimate the information that one layer holds about its inputs and their labels.

    Args:
        activations: An array or tensor with a row for each example. Further axes are flattened. For bounds that hold
            on new data, pass examples that the network did not train on.
        labels: Each row's class, as a number or a word, or p(y|x) as (row, class). Rows labelled −100 are left out.
        estimator: An option of ``estimator=``. The default is ``variational``, or ``binning`` if ``exhaustive``. It may
            also be a function from activations (row, unit) and class numbers (row,) to I(X;T) and I(T;Y) in bits.
        exhaustive: Whether the rows are the whole input distribution, each equally likely, and not a sample of it.
        activation: The function that gave the values, such as ``"relu"``. ``preactivation`` needs it.
        groups: A number or a word for each row, equal for rows that are not independent, such as duplicate inputs.
            By default equal rows count as duplicates, unless their value is so common that the layer must be discrete.
        **keys: The estimator's keys, such as ``variance`` or ``bins``.

    Returns:
        ``mi_xt`` and ``mi_ty`` in bits. The variational estimator adds ``mi_xt_lower``, ``mi_ty_noiseless``, their
        standard errors, and the layer's ``curve``.

    Example:
        >>> bits = estimate([-1.0, 1.0], ["no", "yes"], "variational", variance=1, exhaustive=True)
        >>> round(bits.mi_ty, 1)
        0.5
    """
    values = _as_values(activations)
    targets, rows = _as_targets(labels, len(values))
    row_groups = None if groups is None else _as_groups(groups, len(values))[rows]
    if len(rows) < len(values):
        values = values[rows]
    chosen = choose_estimator(estimator, keys, DataFacts(exhaustive=exhaustive, complete=exhaustive)).estimator

    layer = MeasuredLayer("the activations", values.shape[1], _activation(activation, values, chosen.name))
    check_sampling(chosen, [layer])
    chosen.check([layer], len(values))

    if row_groups is None and (isinstance(chosen, Variational) or chosen.gives_bounds):
        row_groups = _duplicate_groups(values)
    arranged = arrange_labels(targets, groups=row_groups)
    if chosen.gives_bounds and (arranged.groups == arranged.groups[0]).all():
        raise UserError("All rows are in one group, so none can be held out. Give groups= with two or more values.")

    block = np.ascontiguousarray(values.T[None])
    found = chosen.estimate(LayerValues(layer, block, range(layer.units)), arranged)
    if np.isnan(found["mi_xt"][0]) and not isinstance(chosen, OwnEstimator):
        raise UserError(f"These activations are too large to measure with {chosen.caption()}. Scale them down.")

    numbers: dict[str, Any] = {
        each.name: float(found[each.name][0]) for each in fields(Information) if each.name in found
    }
    if chosen.noises:
        columns = {name.removeprefix("curve_"): bits[0] for name, bits in found.items() if chosen.shape_of(name)}
        numbers["curve"] = pd.DataFrame(columns, pd.Index(chosen.noises, name="noise"))
    return Information(estimator=chosen.caption(), **numbers)


def _duplicate_groups(values: NDArray[np.float32]) -> NDArray[np.int64]:
    """Number the rows so that duplicate inputs share a number, when only the activations are known.

    Treating equal rows as duplicates can only lower the bound on I(T;Y). The exception is a value that fills √N/2 of
    the N rows. Such a value is one of a discrete layer's few values, and its rows are independent draws.
    """
    _, numbers, counts = np.unique(hash_rows(values), return_inverse=True, return_counts=True)
    is_common = counts >= max(MANY_DUPLICATES, len(values) ** 0.5 / 2)
    return np.where(is_common[numbers] | (len(counts) == 1), len(counts) + np.arange(len(values)), numbers)


def _as_groups(groups: ArrayLike, rows: int) -> NDArray[np.int64]:
    """Check that each row has a group, and number the groups from 0."""
    array = _as_rows(groups, "groups")
    if array.shape != (rows,):
        raise UserError(
            f"There are {rows:,} rows of activations, but groups has shape {array.shape}. Give one for each."
        )
    return np.unique(array.astype(str), return_inverse=True)[1]


def _as_rows(given: Any, name: str) -> NDArray[Any]:
    """Convert a tensor, or whatever NumPy can convert, to an array with at least one row."""
    array = as_array(given, f"The {name}")
    if array.size == 0:
        raise UserError(f"The {name} must have a row for each example, but their shape is {array.shape}.")
    return np.asarray(given, object) if array.dtype.kind == "U" else array  # A NaN among words must stay a NaN.


def _as_values(activations: ArrayLike) -> NDArray[np.float32]:
    """Check the activations, and return them as (row, unit)."""
    array = _as_rows(activations, "activations")
    if array.dtype.kind not in "biuf":
        raise UserError(f"The activations must be real numbers, not {array.dtype}.")

    with np.errstate(over="ignore"):
        values = array.reshape(len(array), -1).astype(np.float32, copy=False)
    bad_rows = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if len(bad_rows):
        raise UserError(f"Row {bad_rows[0]} of the activations is not finite in float32. Leave such rows out.")
    return values


def _as_targets(labels: ArrayLike, rows: int) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Check the labels. Return p(y|x) of the rows that have a label as (row, class), and the numbers of those rows."""
    array = _as_rows(labels, "labels")
    if len(array) != rows:
        raise UserError(f"There are {rows:,} rows of activations, but {len(array):,} labels. Give one for each row.")
    if array.size > rows:
        if array.ndim == 2 and array.dtype.kind in "biuf" and are_distributions(array).all():
            return array.astype(np.float32), np.arange(rows)
        raise UserError(
            f"Labels of shape {array.shape} must be probabilities that sum to 1 in each row. Or pass classes."
        )

    array = array.ravel()
    check_no_missing_label(array, "the labels")
    if array.dtype.kind == "f" and (array != np.round(array)).any():
        raise UserError("The labels must be classes, but some are fractions. Cut numbers into classes first.")
    labelled = labelled_rows(array)
    if not len(labelled):
        raise UserError(f"All labels are {IGNORED_LABEL}, so nothing can be measured.")

    array = array[labelled]
    names, classes = np.unique(array.astype(str) if array.dtype == object else array, return_inverse=True)
    if rows * len(names) > MOST_TARGETS:
        raise UserError(
            f"The {rows:,} labels hold {len(names):,} classes, which is too many. Merge some, or pass fewer."
        )
    return one_hot(classes, len(names)), labelled


def _activation(name: str | None, values: NDArray[np.float32], estimator: str) -> Activation:
    """Look up the activation function. Without a name, only whether the values stay within [−1, 1] is known."""
    if name in _ACTIVATIONS:
        return _ACTIVATIONS[name]
    if name is not None or estimator == "preactivation":
        raise UserError(f"activation must be one of {', '.join(_ACTIVATIONS)}, not {name!r}.")
    if np.abs(values).max() <= 1:
        return Activation(UNKNOWN.name, TANH.lowest, TANH.highest)
    return UNKNOWN
