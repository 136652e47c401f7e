"""The PAC-Bayes bound for a single draw of the weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.theory.binary_kl import largest_chance


class Guarantee(NamedTuple):
    """A bound on a classifier's error, and what it was computed from: kl(training_error ‖ certified_error) = limit."""

    certified_error: float
    training_error: float
    limit: float  # nats per example
    examples: int


def guarantee(errors: NDArray[np.floating], nats: float, delta: float, spent: int = 0) -> Guarantee:
    """Bound the population error L of one classifier w by kl(L̂ ‖ L) ≤ (nats + ln(2√n/δ))/n.

    Let the prior P be independent of the n examples, and let w be drawn from any posterior Q. Then the bound holds with
    chance 1 − δ for nats = ln(Q(w)/P(w)). Picking the best of M such classifiers adds ln M. The manual has the proof.

    Args:
        errors: The chance that the classifier is wrong on each example: 0 or 1, unless labels are soft.
        nats: ln(Q(w)/P(w)), plus the cost of every choice that was made on the examples.
        delta: The chance δ that the bound fails.
        spent: So many of the examples may not be counted, and it is not known which. The worst case is taken.

    Example:
        >>> round(guarantee(np.zeros(10_000), nats=100, delta=0.05).certified_error, 4)
        0.0108
    """
    examples = len(errors) - spent
    if examples < 1:
        return Guarantee(certified_error=1.0, training_error=math.nan, limit=math.nan, examples=0)

    training_error = min(1.0, float(errors.sum(dtype=np.float64)) / examples)
    limit = (nats + math.log(2 * math.sqrt(len(errors)) / delta)) / examples
    return Guarantee(float(largest_chance(training_error, limit)), training_error, limit, examples)
