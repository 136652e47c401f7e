"""The form in which every dataset reaches the rest of ibrun."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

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
    held_out: int = 0  # the last rows are a fixed test split, never trained on
    image_shape: tuple[int, int, int] | None = None  # (channel, height, width) where the features are pixels
    exhaustive: bool = False  # the rows are the whole input distribution, not a sample of it
    notes: tuple[str, ...] = ()  # lines for the user on which columns were used, and what was done to them

    # What the training rows have decided together. A guarantee that counts them as independent has to know.
    unscaled: Unscaled | None = None  # None unless they have set a scale
    label_cuts: int = 0  # the number of edges between classes that are some row's label

    @property
    def pool(self) -> int:
        """The number of leading rows that training samples are drawn from."""
        return len(self.inputs) - self.held_out

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """The most probable class of each row."""
        return self.targets.argmax(axis=1)

    @cached_property
    def soft(self) -> bool:
        """Whether any row's label is uncertain."""
        return bool((self.targets.max(axis=1) < 1).any())

    @cached_property
    def identities(self) -> NDArray[np.int64]:
        """A 64-bit hash of each row's input, by which repeated inputs are found. It is the same in every process."""
        return hash_rows(self.inputs)

    @cached_property
    def input_numbers(self) -> NDArray[np.intp]:
        """For each row, the number of its input among the distinct inputs. Copies of an input share a number."""
        return np.unique(self.identities, return_inverse=True)[1]

    @cached_property
    def copies(self) -> NDArray[np.intp]:
        """For each distinct input, the number of rows that hold it."""
        return np.bincount(self.input_numbers)

    @cached_property
    def checksum(self) -> str:
        """The SHA-256 of the numbers that training sees."""
        digest = hashlib.sha256(repr((self.inputs.shape, self.held_out, self.image_shape)).encode())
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
