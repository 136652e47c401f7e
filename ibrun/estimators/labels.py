"""The labels of the measured rows, arranged once for the estimators that use them thousands of times."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import draw_classes, one_hot
from ibrun.errors import UserError
from ibrun.seeding import seed_sequence
from ibrun.theory.information import entropy

IGNORED_LABEL = -100  # This marks a row without a label, as in PyTorch's cross-entropy.


class Labels(NamedTuple):
    """The labels of some rows, in the forms that compiled code needs."""

    order: NDArray[np.uint32]  # the rows, sorted by their most probable class
    edges: NDArray[np.int64]  # Class k is order[edges[k]:edges[k + 1]].
    soft: NDArray[np.float64]  # p(y|x) as (row, class), with no rows if the labels are hard
    row_entropy: NDArray[np.float64]  # H(Y|row) in bits, with no rows if the labels are hard
    entropy: float  # H(Y) in bits
    increments: NDArray[np.float64]  # Entry c is the growth of c·log2(c) when the count c grows by one.
    unseen: NDArray[np.bool_]  # This is True for each held-out row, which the network did not train on.
    groups: NDArray[np.int64]  # Duplicate inputs share a group number, as do the tokens of one sequence.
    seed: int  # This seeds every random draw that an estimator makes for these rows.


def labelled_rows(labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the rows of a user's labels that are not the integer IGNORED_LABEL."""
    return np.flatnonzero(labels != IGNORED_LABEL) if labels.dtype.kind == "i" else np.arange(len(labels))


def check_no_missing_label(labels: NDArray[Any], name: str) -> None:
    """Refuse None, NaN or an infinity among the labels of the data with this name."""
    import pandas as pd  # pandas is slow to import, and most callers of this module do not need it.

    is_missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else pd.isna(labels)
    if is_missing.any():
        row = np.argwhere(is_missing)[0, 0]
        raise UserError(f"The label in row {row} of {name} is missing, NaN or infinite. Leave that example out.")


def arrange_labels(
    targets: NDArray[np.floating],
    unseen: NDArray[np.bool_] | None = None,
    groups: NDArray[np.int64] | None = None,
    network: Sequence[int] = (),
) -> Labels:
    """Precompute the forms of p(y|x) that estimators use.

    Args:
        targets: p(y|x) of the measured rows, as (row, class).
        unseen: Whether the network did not train on each row. By default it trained on none.
        groups: Numbers that are equal for duplicate inputs. By default all rows are independent.
        network: Numbers that tell this network from others. The seed depends on these and on the labels, because
            errors from a draw that all networks or datasets shared would not average out.
    """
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
        groups=np.arange(len(targets)) if groups is None else groups,
        seed=int(seed_sequence([crc32(classes), *network]).generate_state(1)[0]),
    )


def likeliest_classes(labels: Labels) -> NDArray[np.int64]:
    """Return each row's most probable class."""
    classes = np.empty(len(labels.order), np.int64)
    classes[labels.order] = np.repeat(np.arange(len(labels.edges) - 1), np.diff(labels.edges))
    return classes


def class_probabilities(labels: Labels) -> NDArray[np.float32]:
    """Return p(y|x) as (row, class)."""
    if len(labels.soft):
        return labels.soft.astype(np.float32)
    return one_hot(likeliest_classes(labels), len(labels.edges) - 1)


def drawn_classes(labels: Labels, generator: np.random.Generator) -> NDArray[np.int64]:
    """Draw each row's class from its p(y|x). Hard labels stay as they are."""
    if not len(labels.soft):
        return likeliest_classes(labels)
    return draw_classes(labels.soft, generator)


@lru_cache(maxsize=1)
def _increments(rows: int) -> NDArray[np.float64]:
    """Tabulate the growth of c·log2(c) for counts up to ``rows``."""
    counts = np.arange(rows + 1.0)
    return np.diff(counts * np.log2(np.maximum(counts, 1)))
