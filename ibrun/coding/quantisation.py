"""Lengths of codes for whole numbers."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln


def elias_gamma_bits(number: int) -> int:
    """Return 2·⌊log2 number⌋ + 1, the length of Elias's prefix code for a whole number from 1."""
    return 2 * number.bit_length() - 1


def integer_bits(values: NDArray[np.integer]) -> float:
    """Return the bits that it takes to send N integers to a receiver who knows N.

    Their largest magnitude M goes first, and then each value by Krichevsky and Trofimov's estimate. Over the
    S = 2M + 1 symbols with counts c, that gives the sequence the probability Γ(S/2)/Γ(N + S/2) · Π Γ(c + ½)/Γ(½).
    The estimate is adaptive, so there is no table of frequencies to pay for.
    """
    largest = int(np.abs(values).max())
    half_symbols = largest + 0.5
    counts = np.unique_counts(values).counts

    log_normaliser = gammaln(values.size + half_symbols) - gammaln(half_symbols)
    log_product = (gammaln(counts + 0.5) - gammaln(0.5)).sum()
    nats = float(log_normaliser - log_product)
    return elias_gamma_bits(largest + 1) + nats / math.log(2)
