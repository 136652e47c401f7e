"""The form in which every dataset reaches the rest of ibrun."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError

# The constants of the SplitMix64 generator, whose output function scrambles a 64-bit word.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # (shift, multiplier)
_VALUES_IN_CACHE = 1 << 15

Unscaled = Callable[[], NDArray[np.number]]
"""Returns the inputs as the user gave them: images, or features with NaN for a gap and a column for each category."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs with p(y|x) for each row. Hard labels are one-hot rows."""

    inputs: NDArray[np.float32]  # (row, feature), C-contiguous and already scaled
    targets: NDArray[np.float32]  # (row, class), each row summing to 1
    classes: tuple[str, ...]
    n_test: int = 0  # the last rows are a fixed test split, never trained on
    image_shape: tuple[int, int, int] | None = None  # (channel, height, width) where the features are pixels
    exhaustive: bool = False  # the rows are the whole input distribution, not a sample of it
    notes: tuple[str, ...] = ()  # lines for the user on which columns were used, and what was done to them

    # What the training rows have decided together. A guarantee that counts them as independent has to know.
    unscaled: Unscaled | None = None  # None unless they have set a scale
    label_cuts: int = 0  # the number of edges between classes that are some row's label

    @property
    def n_train(self) -> int:
        """The number of leading rows that training samples are drawn from."""
        return len(self.inputs) - self.n_test

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """The most probable class of each row."""
        return self.targets.argmax(axis=1)

    @cached_property
    def soft(self) -> bool:
        """Whether any row's label is uncertain."""
        return bool((self.targets.max(axis=1) < 1).any())

    @cached_property
    def row_hashes(self) -> NDArray[np.int64]:
        """A 64-bit hash of each row's input, by which repeated inputs are found. It is the same in every process."""
        return hash_rows(self.inputs)

    @cached_property
    def input_numbers(self) -> NDArray[np.intp]:
        """For each row, the number of its input among the distinct inputs. Copies of an input share a number."""
        return np.unique(self.row_hashes, return_inverse=True)[1]

    @cached_property
    def copies(self) -> NDArray[np.intp]:
        """For each distinct input, the number of rows that hold it."""
        return np.bincount(self.input_numbers)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the numbers that training sees."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.n_test, self.image_shape)).encode())
        digest.update(np.ascontiguousarray(self.inputs).data)
        digest.update(np.ascontiguousarray(self.targets).data)
        return digest.hexdigest()


def one_hot(labels: NDArray[np.integer], classes: int) -> NDArray[np.float32]:
    """Turn class numbers (row,) into targets (row, class). For example, label 1 of 3 classes becomes [0, 1, 0]."""
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def hash_rows(values: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return a 64-bit hash of each row of (row, column)."""
    block_rows = max(1, _VALUES_IN_CACHE // values.shape[1])
    starts = range(0, len(values), block_rows)
    return np.concatenate([_hash_block(values[start : start + block_rows]) for start in starts])


def _hash_block(inputs: NDArray[np.float32]) -> NDArray[np.int64]:
    """Hash each row by scrambling every value together with its column number, and adding up the results."""
    values = inputs.astype(np.float32, copy=False) + np.float32(0)  # adding zero turns -0.0 into 0.0
    words = values.view(np.uint32).astype(np.uint64)
    words += np.arange(1, inputs.shape[1] + 1, dtype=np.uint64) * _GOLDEN_GAMMA

    for shift, multiplier in _MIXING_ROUNDS:
        words ^= words >> np.uint64(shift)
        words *= np.uint64(multiplier)
    return words.sum(axis=1).view(np.int64)


# Checking data that a user's code made.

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

    if not isinstance(data.n_test, int) or not 0 <= data.n_test < rows:
        return f"n_test is {data.n_test!r}. Give the number of test rows as an int from 0 to {rows - 1}"
    if data.image_shape is not None and (len(data.image_shape) != 3 or math.prod(data.image_shape) != features):
        return f"image_shape is {data.image_shape}. Give (channel, height, width) with {features} pixels in all"
    return None
