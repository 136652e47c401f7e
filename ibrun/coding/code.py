"""What a code costs, and what that cost says about the data."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import entropy


@dataclass(frozen=True, eq=False)
class Switching:
    """The choices of a code that changes model between blocks."""

    candidates: tuple[str, ...]
    bits: NDArray[np.float64]  # (candidate, label): what each candidate alone would pay
    edges: NDArray[np.int64]  # (block + 1,): block b is the labels edges[b]:edges[b + 1]
    choices: NDArray[np.int64]  # (block,): the candidate that sends each block


@dataclass(frozen=True, eq=False)
class Code:
    """What one code paid to send the labels, and how good its final model is."""

    label_bits: NDArray[np.float64]  # (label,): −log2 of the probability given to each label, in sending order
    model_bits: float  # paid for weights, settings and choices
    test_accuracy: float  # of the final model on the test rows; NaN where there are none
    final_bits: float  # the final model's log-loss on the sent labels; NaN where it is not measured
    switching: Switching | None = None

    @property
    def bits(self) -> float:
        """Return the length of the whole message, in bits."""
        return self.model_bits + float(self.label_bits.sum())

    @property
    def weight_information(self) -> float:
        """Return the bits that the final model holds about the labels: the code's length less that model's log-loss."""
        return self.bits - self.final_bits


def mutual_information_bound(labels: NDArray[np.integer], bits: float) -> float:
    """Estimate I(X;Y) from below, by how far a code compressed the labels (Blier & Ollivier 2018).

    No code for n labels has an expected length L below n·H(Y|X), so I(X;Y) ≥ H(Y) − E[L]/n. Here H(Y) is the entropy
    of the sent labels' frequencies.

    Args:
        labels: The class number of each sent label.
        bits: The length of their code, in bits.

    Returns:
        H(Y) − L/n, in bits per label. A negative value is a vacuous bound.

    Example:
        >>> mutual_information_bound(np.array([0, 1, 0, 1]), bits=1.0)
        0.75
    """
    label_entropy = float(entropy(np.bincount(labels))) / math.log(2)
    return label_entropy - bits / len(labels)
