"""The labels of the measured rows, arranged once for the estimators that use them thousands of times."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.theory.information import entropy


class Labels(NamedTuple):
    """The labels of some rows, in the forms that compiled code needs."""

    order: NDArray[np.uint32]  # the rows, sorted by their most probable class
    edges: NDArray[np.int64]  # class k is order[edges[k]:edges[k + 1]]
    soft: NDArray[np.float64]  # p(y|x) as (row, class); it has no rows if the labels are hard
    row_entropy: NDArray[np.float64]  # H(Y|row) in bits; likewise empty if the labels are hard
    entropy: float  # H(Y) in bits
    increments: NDArray[np.float64]  # how much c·log2(c) grows as a count c grows by one
    unseen: NDArray[np.bool_]  # for each row, whether the network did not train on it


def arrange_labels(targets: NDArray[np.floating], unseen: NDArray[np.bool_] | None = None) -> Labels:
    """Arrange p(y|x), given as (row, class). Without ``unseen``, the network trained on none of the rows."""
    classes = targets.argmax(axis=1)
    class_sizes = np.bincount(classes, minlength=targets.shape[1])
    is_soft = (targets.max(axis=1) < 1).any()
    soft = np.array(targets if is_soft else targets[:0], np.float64)
    mass = targets.sum(axis=0, dtype=np.float64)
    return Labels(
        order=np.argsort(classes, kind="stable").astype(np.uint32),
        edges=np.r_[0, class_sizes.cumsum()],
        soft=soft,
        row_entropy=-(soft * np.log2(np.where(soft > 0, soft, 1))).sum(axis=1),
        entropy=float(entropy(mass / mass.sum())),
        increments=_increments(len(targets)),
        unseen=np.ones(len(targets), bool) if unseen is None else unseen,
    )


def likeliest_classes(labels: Labels) -> NDArray[np.int64]:
    """Return each row's most probable class."""
    classes = np.empty(len(labels.order), np.int64)
    classes[labels.order] = np.repeat(np.arange(len(labels.edges) - 1), np.diff(labels.edges))
    return classes


def class_probabilities(labels: Labels, rows: NDArray[np.intp]) -> NDArray[np.float32]:
    """Return p(y|x) for these rows, as (class, row)."""
    if len(labels.soft):
        return np.ascontiguousarray(labels.soft[rows].T, np.float32)
    classes = np.arange(len(labels.edges) - 1)
    return (classes[:, None] == likeliest_classes(labels)[rows]).astype(np.float32)


@lru_cache(maxsize=1)
def _increments(rows: int) -> NDArray[np.float64]:
    """Tabulate the growth of c·log2(c) for counts up to ``rows``."""
    counts = np.arange(rows + 1.0)
    return np.diff(counts * np.log2(np.maximum(counts, 1)))
