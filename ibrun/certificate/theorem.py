"""Three bounds on the error of one classifier: by PAC-Bayes, by sample compression, and from held-out examples."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc, betainccinv, betaln

from ibrun.theory.generalisation import inverse_binary_kl

BISECTIONS = 50  # This many bisections leave the bound within 1e-15 of the root.


class Guarantee(NamedTuple):
    """A bound on a classifier's error, and what it was computed from.

    PAC-Bayes gives ``limit``, which is kl(training_error ‖ certified_error) in nats per example. Sample compression
    gives ``compression_size``, the number of examples that are picked or misclassified.
    """

    certified_error: float
    training_error: float
    examples: int
    limit: float = math.nan
    compression_size: float = math.nan


def guarantee(errors: NDArray[np.floating], nats: float, delta: float, spent: int = 0) -> Guarantee:
    """Bound the population error L of one classifier w by kl(L̂ ‖ L) ≤ (nats + ln(2√n/δ))/n.

    Let the prior P be independent of the n examples, and let w be drawn from any posterior Q. Then the bound holds with
    chance 1 − δ for nats = ln(Q(w)/P(w)). Picking the best of M such classifiers adds ln M. Here kl is the binary
    KL divergence, L̂ is the training error, and the certificate is the largest L that the inequality allows. The proof:

    1. For fixed weights and any loss within [0, 1], E exp(n·kl(L̂ ‖ L)) ≤ 2√n over the sample (Maurer 2004).
    2. P does not depend on the sample, so the same holds on average over w ~ P. That average is at least the average of
       exp(n·kl)·P(w)/Q(w) over w ~ Q.
    3. By Markov's inequality, exp(n·kl)·P(w)/Q(w) exceeds 2√n/δ with chance at most δ, over the sample and the draw.
       Taking logarithms gives the bound.

    This is a disintegrated PAC-Bayes bound. The usual bound has KL(Q ‖ P), which is the mean of ln(Q(w)/P(w)). It is
    about a classifier that draws new weights for every input, whose training error needs a Monte Carlo estimate. Here
    the weights are fixed, and their errors are counted exactly.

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
        return Guarantee(certified_error=1.0, training_error=math.nan, examples=0)

    training_error = min(1.0, float(errors.sum(dtype=np.float64)) / examples)
    limit = (nats + math.log(2 * math.sqrt(len(errors)) / delta)) / examples
    return Guarantee(float(inverse_binary_kl(training_error, limit)), training_error, examples, limit)


def compression_bound(size: int, examples: int, log_delta: float) -> float:
    """Bound the error of a classifier whose compression set holds k = ``size`` of the n ``examples``.

    With chance 1 − δ the error is at most the ε in [k/n, 1] that solves (Campi and Garatti 2023)

        Ψ(ε) = (δ/n) · Σ_{m=k}^{n−1} [C(m,k) / C(n,k)] · (1 − ε)^−(n−m) = 1.

    The compression set must hold every misclassified example, and have the preference property: any subset of the
    sample that contains it must give the same compression set. The result is rounded up.

    Example:
        >>> round(compression_bound(917, 60_000, math.log(0.05)), 4)
        0.017
    """
    if size >= examples:
        return 1.0

    def log_psi(error: float) -> float:
        """Return ln Ψ(ε) by the closed form Ψ = δ·P(B > k) / (n·ε·P(B = k)), where B ~ Binomial(n, ε)."""
        rest = examples - size
        log_ways = -math.log(examples + 1) - betaln(size + 1, rest + 1)
        log_equal = log_ways + size * math.log(error) + rest * math.log1p(-error)
        log_above = math.log(betainc(size + 1, rest, error))
        return log_delta + log_above - math.log(examples * error) - log_equal

    # Ψ rises with ε, so the upper end always stays at or above the root.
    low = size / examples
    high = 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if middle == 1 or log_psi(middle) > 0:
            high = middle
        else:
            low = middle
    return high


def clopper_pearson_bound(errors: int, examples: int, delta: float) -> float:
    """Return the one-sided Clopper–Pearson bound on a classifier's error, from examples that it has never seen.

    The bound is shown for comparison, at δ for each classifier separately. It has no part in any certificate, or in the
    choice of the best classifier.

    Example:
        >>> round(clopper_pearson_bound(0, 100, delta=0.05), 4)
        0.0295
    """
    if errors >= examples:
        return 1.0
    return float(betainccinv(errors + 1, examples - errors, delta))
