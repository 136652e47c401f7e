"""`Dataset`, the form in which all data reaches the rest of ibrun, and the conversions that build its arrays."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError

# These are the constants of the SplitMix64 generator, whose output function scrambles a 64-bit word.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))  # (shift, multiplier)

_HASH_BLOCK_VALUES = 1 << 15  # A block of this many values fits in the CPU's cache.
_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Dataset:
    """Inputs with p(y|x) for each row. Hard labels are one-hot rows.

    Attributes:
        inputs: The features (row, feature), C-contiguous and already scaled.
        targets: p(y|x) as (row, class).
        classes: The name of each class.
        n_test: The number of last rows that are a fixed test split, on which no network trains.
        image_shape: (channel, height, width), if the features are pixels.
        exhaustive: Whether the rows are the whole input distribution, and not a sample of it.
        notes: Lines that tell the user which columns were used, and how they were preprocessed.
        unscaled: If the inputs were scaled by their own statistics, a function that returns them unscaled: as images,
            or as features with NaN for a missing value and a column for each category. Such scaling makes the rows
            depend on each other, so a certificate scales them again with statistics from separate rows.
        label_cuts: The number of class boundaries that were taken from the rows' labels, for which a certificate pays.
    """

    inputs: NDArray[np.float32]
    targets: NDArray[np.float32]
    classes: tuple[str, ...]
    n_test: int = 0
    image_shape: tuple[int, int, int] | None = None
    exhaustive: bool = False
    notes: tuple[str, ...] = ()
    unscaled: Callable[[], NDArray[np.number]] | None = None
    label_cuts: int = 0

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
        """A 64-bit hash of each row's input, for finding duplicate inputs. Every process gets the same hashes."""
        return hash_rows(self.inputs)

    @cached_property
    def input_numbers(self) -> NDArray[np.intp]:
        """For each row, the index of its input among the distinct inputs. Duplicate inputs share an index."""
        return np.unique(self.row_hashes, return_inverse=True)[1]

    @cached_property
    def input_counts(self) -> NDArray[np.intp]:
        """For each distinct input, the number of rows that hold it."""
        return np.bincount(self.input_numbers)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the numbers that training sees."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.n_test, self.image_shape)).encode())
        digest.update(np.ascontiguousarray(self.inputs).data)
        digest.update(np.ascontiguousarray(self.targets).data)
        return digest.hexdigest()


def hash_rows(values: NDArray[np.float32]) -> NDArray[np.int64]:
    """Return a 64-bit hash of each row: the sum of its values, each scrambled together with its column number."""
    hashes = np.empty(len(values), np.uint64)
    block_rows = max(1, _HASH_BLOCK_VALUES // values.shape[1])
    for start in range(0, len(values), block_rows):
        rows = slice(start, start + block_rows)
        block = values[rows].astype(np.float32, copy=False) + np.float32(0)  # Adding zero turns -0.0 into 0.0.
        words = block.view(np.uint32).astype(np.uint64)
        words += np.arange(1, values.shape[1] + 1, dtype=np.uint64) * _GOLDEN_GAMMA
        for shift, multiplier in _MIXING_ROUNDS:
            words ^= words >> np.uint64(shift)
            words *= np.uint64(multiplier)
        hashes[rows] = words.sum(axis=1)
    return hashes.view(np.int64)


def as_array(given: Any, name: str) -> NDArray[Any]:
    """Convert a tensor on any device, or whatever NumPy can convert, to an array. An error calls the data `name`."""
    try:
        if hasattr(given, "detach"):
            given = given.detach().cpu()
            if given.is_floating_point() and given.element_size() < 4:  # NumPy has no bfloat16.
                given = given.float()
            given = given.numpy()
        return np.atleast_1d(np.asarray(given))
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must be NumPy arrays or tensors, with rows of equal length: {error}") from error


def one_hot(labels: NDArray[np.integer | np.bool_], classes: int) -> NDArray[np.float32]:
    """Turn class numbers (row,) into targets (row, class). For example, label 1 of 3 classes becomes [0, 1, 0]."""
    return (labels[:, None] == np.arange(classes)).astype(np.float32)


def draw_classes(probabilities: NDArray[np.floating], generator: np.random.Generator) -> NDArray[np.int64]:
    """Draw a class number for each row of an array (row, class) of p(y|x), by inverse transform sampling."""
    cumulative = probabilities.cumsum(axis=1)
    uniforms = generator.random((len(cumulative), 1)) * cumulative[:, -1:]
    return (uniforms >= cumulative[:, :-1]).sum(axis=1)


def are_distributions(rows: NDArray[Any]) -> NDArray[np.bool_]:
    """Say for each row of an array (row, class) whether it is non-negative with sum 1."""
    totals = rows.sum(axis=1, dtype=np.float64)
    return (rows >= 0).all(axis=1) & (np.abs(totals - 1) <= _SUM_TOLERANCE)


def checked_dataset(data: object, source: str) -> Dataset:
    """Check a `Dataset` that the user's code called `source` built, and return it with float32 arrays, unscaled."""
    if not isinstance(data, Dataset):
        raise UserError(f"{source} gave a {type(data).__name__}. Return a Dataset, as dataset_from_arrays makes one.")

    whose = f"{source} gave a Dataset whose"
    try:
        inputs = np.ascontiguousarray(as_array(data.inputs, f"{whose} inputs"), np.float32)
        targets = np.ascontiguousarray(as_array(data.targets, f"{whose} targets"), np.float32)
        classes = tuple(str(name) for name in data.classes)
    except (TypeError, ValueError) as error:
        raise UserError(f"{source} gave a Dataset that does not hold arrays and class names: {error}") from error

    if inputs.ndim != 2 or not inputs.size:
        raise UserError(f"{whose} inputs have shape {inputs.shape}. Give them as (row, feature).")
    if not np.isfinite(inputs).all():
        raise UserError(f"{whose} inputs hold NaN or infinity. Fill those in.")

    rows, features = inputs.shape
    if len(classes) < 2:
        raise UserError(f"{whose} classes are fewer than two. Name each one.")
    if targets.shape != (rows, len(classes)):
        raise UserError(f"{whose} targets have shape {targets.shape}. Give (row, class), here {(rows, len(classes))}.")
    if not are_distributions(targets).all():
        raise UserError(f"{whose} targets are not probabilities. Make each row non-negative with sum 1.")

    if not isinstance(data.n_test, int) or not 0 <= data.n_test < rows:
        raise UserError(
            f"{whose} n_test is {data.n_test!r}. Give the number of test rows as an int from 0 to {rows - 1}."
        )
    if data.image_shape is not None and (len(data.image_shape) != 3 or math.prod(data.image_shape) != features):
        raise UserError(
            f"{whose} image_shape is {data.image_shape}. Give (channel, height, width) with {features} pixels in all."
        )
    return replace(data, inputs=inputs, targets=targets, classes=classes)
