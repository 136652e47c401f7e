"""Entropies and divergences of discrete distributions, in bits (Cover & Thomas, Elements of Information Theory).

Every table may hold probabilities or counts: it is divided by its sum.
"""

from numpy.typing import ArrayLike
from scipy.special import entr, rel_entr

from ibrun.errors import UserError
from ibrun.theory.tables import LN2, Array, distribution


def entropy(p: ArrayLike) -> float:
    """Compute the entropy H = −Σ p log₂ p, in bits.

    Args:
        p: Probabilities or counts, in an array of any shape.

    Example:
        >>> entropy([1, 1, 1, 1])
        2.0
    """
    nats = float(entr(distribution(p, "p")).sum())
    return max(0.0, nats / LN2)


def joint_entropy(pxy: ArrayLike) -> float:
    """Compute the joint entropy H(X,Y) = −Σ p(x,y) log₂ p(x,y), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y).

    Example:
        >>> round(joint_entropy([[1, 1], [0, 2]]), 3)
        1.5
    """
    return entropy(distribution(pxy, "pxy", axes=2))


def conditional_entropy(pxy: ArrayLike) -> float:
    """Compute the conditional entropy H(Y|X) = H(X,Y) − H(X), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y). Transpose the table for H(X|Y).

    Example:
        >>> round(conditional_entropy([[1, 1], [0, 2]]), 3)
        0.5
    """
    joint = distribution(pxy, "pxy", axes=2)
    return max(0.0, entropy(joint) - entropy(joint.sum(axis=1)))


def mutual_information(pxy: ArrayLike) -> float:
    """Compute the mutual information I(X;Y) = H(X) + H(Y) − H(X,Y), in bits.

    Args:
        pxy: Probabilities or counts, as (x, y).

    Example:
        >>> round(mutual_information([[9, 1], [1, 9]]), 3)
        0.531
    """
    joint = distribution(pxy, "pxy", axes=2)
    return max(0.0, entropy(joint.sum(axis=1)) + entropy(joint.sum(axis=0)) - entropy(joint))


def kl_divergence(p: ArrayLike, q: ArrayLike) -> float:
    """Compute the divergence KL[p ‖ q] = Σ p log₂(p/q), in bits. It is infinite if q is 0 where p is not.

    Args:
        p: Probabilities or counts, in an array of any shape.
        q: Probabilities or counts, in the same shape.

    Example:
        >>> round(kl_divergence([1, 0], [1, 3]), 3)
        2.0
    """
    first, second = _two_distributions(p, q)
    nats = float(rel_entr(first, second).sum())
    return max(0.0, nats / LN2)


def js_divergence(p: ArrayLike, q: ArrayLike, weight: float = 0.5) -> float:
    """Compute the Jensen-Shannon divergence H(w·p + (1−w)·q) − w·H(p) − (1−w)·H(q), in bits.

    A coin chooses p or q, and one value is drawn from it. The divergence is what that value tells about the coin.

    Args:
        p: Probabilities or counts, in an array of any shape.
        q: Probabilities or counts, in the same shape.
        weight: The chance w that the coin chooses p.

    Example:
        >>> round(js_divergence([1, 0], [0, 1]), 3)
        1.0
    """
    if not 0 <= weight <= 1:
        raise UserError(f"weight is the chance of p, so it must lie in [0, 1], not {weight}.")
    first, second = _two_distributions(p, q)
    return mutual_information([weight * first.ravel(), (1 - weight) * second.ravel()])


def _two_distributions(p: ArrayLike, q: ArrayLike) -> tuple[Array, Array]:
    """Check and normalise two tables that must have the same shape."""
    first = distribution(p, "p")
    second = distribution(q, "q")
    if first.shape != second.shape:
        raise UserError(f"p and q must have one shape, not {first.shape} and {second.shape}.")
    return first, second
