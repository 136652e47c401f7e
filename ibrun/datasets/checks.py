"""Checking data that a user's code made."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError

SUM_TOLERANCE = 1e-3  # how far a row of probabilities may be from sum 1


def checked_dataset(data: object, source: str) -> Dataset:
    """Check a `Dataset` that the code called `source` built, and return it with float32 arrays. Nothing is scaled."""
    if not isinstance(data, Dataset):
        raise UserError(f"{source} gave a {type(data).__name__}. Return a Dataset, as dataset_from_arrays makes one.")

    try:
        inputs = np.ascontiguousarray(without_torch(data.inputs), np.float32)
        targets = np.ascontiguousarray(without_torch(data.targets), np.float32)
        classes = tuple(str(name) for name in data.classes)
    except (TypeError, ValueError) as error:
        raise UserError(f"{source} gave a Dataset that does not hold arrays and class names: {error}") from error

    data = replace(data, inputs=inputs, targets=targets, classes=classes)
    problem = _find_problem(data)
    if problem:
        raise UserError(f"{source} gave a Dataset whose {problem}.")
    return data


def are_distributions(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Say for each row of an array (row, class) whether it is non-negative with sum 1."""
    totals = rows.sum(axis=1, dtype=np.float64)
    return (rows >= 0).all(axis=1) & (np.abs(totals - 1) <= SUM_TOLERANCE)


def without_torch(array: Any) -> Any:
    """Turn a tensor on any device into a NumPy array, and return anything else as it is."""
    if not hasattr(array, "detach"):
        return array

    tensor = array.detach().cpu()
    if tensor.is_floating_point() and tensor.element_size() < 4:  # NumPy has no bfloat16
        tensor = tensor.float()
    return tensor.numpy()


def _find_problem(data: Dataset) -> str | None:
    """Say what is wrong with a dataset, as the end of a sentence."""
    if data.inputs.ndim != 2 or not data.inputs.size:
        return f"inputs have shape {data.inputs.shape}. Give them as (row, feature)"
    if not np.isfinite(data.inputs).all():
        return "inputs hold NaN or infinity. Fill those in"

    rows, features = data.inputs.shape
    if len(data.classes) < 2:
        return "classes are fewer than two. Name each one"
    if data.targets.shape != (rows, len(data.classes)):
        return f"targets have shape {data.targets.shape}. Give them as (row, class), here {(rows, len(data.classes))}"
    if not are_distributions(data.targets).all():
        return "targets are not probabilities. Make each row non-negative with sum 1"

    if not isinstance(data.held_out, int) or not 0 <= data.held_out < rows:
        return f"held_out is {data.held_out!r}. Give the number of test rows as an int from 0 to {rows - 1}"
    if data.image_shape is not None and (len(data.image_shape) != 3 or math.prod(data.image_shape) != features):
        return f"image_shape is {data.image_shape}. Give (channel, height, width) with {features} pixels in all"
    return None
