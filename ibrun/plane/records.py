"""A record is all that is measured of one network at one epoch. Here records become the variables of results.nc."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ibrun.estimators.estimator import Estimator
from ibrun.models.model import MeasuredLayer

CEILING_MARGIN = 0.05  # An estimate within this many bits of H(X) says only that the rows are told apart.

# These give the meaning and the unit of each variable that does not come from the estimator.
_BY_LAYER = {
    "grad_mean": ("norm of the mean gradient of the layer's weights", "1"),
    "grad_std": ("standard deviation of a batch's gradient of the layer's weights", "1"),
    "weight_norm": ("Frobenius norm of the layer's weights", "1"),
}
# These come from the steps of training itself, and are NaN where no whole epoch has just ended.
OVER_AN_EPOCH = {
    "epoch_grad_mean": ("norm of the mean of the epoch's batch gradients of the layer's weights", "1"),
    "epoch_grad_std": ("standard deviation of the epoch's batch gradients of the layer's weights", "1"),
}
_BY_NETWORK = {
    "train_loss": ("cross-entropy on the training rows", "nats"),
    "test_loss": ("cross-entropy on the test rows", "nats"),
    "train_accuracy": ("accuracy on the training rows", "1"),
    "test_accuracy": ("accuracy on the test rows", "1"),
}
_UNITS = {"relative_variance": "1"}  # The estimators' other variables are in bits.
_DIMENSIONS = ("network", "epoch", "layer", "noise")


def record_type(layers: int, estimator: Estimator, objective_variables: Iterable[str] = ()) -> np.dtype[np.void]:
    """Return the structured type of a record."""
    names = (*estimator.variables, *_BY_LAYER, *OVER_AN_EPOCH)
    by_layer = [(name, "<f4", (layers, *estimator.shape_of(name))) for name in names]
    return np.dtype([*by_layer, *((name, "<f4") for name in (*_BY_NETWORK, *objective_variables))])


def blank_diverged(records: NDArray[np.void]) -> None:
    """Set whole records to NaN where the weights, the loss or its gradient are not finite."""
    is_finite = np.isfinite(records["train_loss"])
    for name in _BY_LAYER:
        is_finite &= np.isfinite(records[name]).all(axis=-1)
    records[~is_finite] = np.nan


def assemble(
    records: NDArray[np.void],
    epochs: ArrayLike,
    layers: Sequence[MeasuredLayer],
    estimator: Estimator,
    ceilings: ArrayLike,
    objective_variables: Mapping[str, tuple[str, str]] | None = None,
    *,
    label_entropies: ArrayLike | None = None,
) -> xr.Dataset:
    """Make a dataset of records (epoch, network).

    ``ceilings`` is H(X) on each network's measured rows, and ``label_entropies`` is H(Y) on them.
    """
    coordinates: dict[str, Any] = {
        "network": np.arange(records.shape[1]),
        "epoch": np.asarray(epochs),
        "layer": np.arange(1, len(layers) + 1),
    }
    if estimator.noises:
        meaning = "σ² of the added noise, over the layer's mean variance"
        coordinates["noise"] = ("noise", np.array(estimator.noises), {"long_name": meaning})

    variables: dict[str, Any] = {}
    meanings = {name: (meaning, _UNITS.get(name, "bits")) for name, meaning in estimator.variables.items()}
    meanings |= _BY_LAYER | OVER_AN_EPOCH | _BY_NETWORK
    meanings.update(objective_variables or {})
    for name, (meaning, unit) in meanings.items():
        values = records[name].swapaxes(0, 1)
        variables[name] = (_DIMENSIONS[: values.ndim], values, {"long_name": meaning, "units": unit})

    widths = [layer.units for layer in layers]
    variables["layer_width"] = ("layer", widths, {"long_name": "units in the layer; the last is the output"})
    variables["layer_name"] = ("layer", [layer.name for layer in layers])
    variables["ceiling"] = ("network", ceilings, {"long_name": "H(X) on the measured rows", "units": "bits"})
    if label_entropies is not None:
        attributes = {"long_name": "H(Y) on the measured rows", "units": "bits"}
        variables["label_entropy"] = ("network", label_entropies, attributes)

    is_near = records["mi_xt"].swapaxes(0, 1) >= np.asarray(ceilings)[:, None, None] - CEILING_MARGIN
    meaning = f"I(X;T) is within {CEILING_MARGIN} bits of the ceiling"
    variables["at_ceiling"] = (_DIMENSIONS[:3], is_near & estimator.has_ceiling, {"long_name": meaning})

    blank_epochs = np.where(np.isnan(records["weight_norm"][..., 0].T), coordinates["epoch"], np.nan)
    meaning = "first measured epoch at which weights or loss are not finite"
    variables["diverged_at"] = ("network", np.fmin.reduce(blank_epochs, axis=1), {"long_name": meaning})
    return xr.Dataset(variables, coordinates)


def measurement_attributes(
    estimator: Estimator, *, measured_on: str, measured_rows: int, examples: int, batch: int, exhaustive: bool
) -> dict[str, Any]:
    """Describe a measurement. ``exhaustive`` says that the measured rows are the whole input distribution."""
    return {
        "estimator": estimator.caption(),
        "bounds": int(estimator.gives_bounds),
        "measured_on": measured_on,
        "measured_rows": measured_rows,
        "exhaustive": int(exhaustive),
        "train_examples": examples,
        "batch_size": batch,
    }
