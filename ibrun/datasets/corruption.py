"""Spoiling a dataset's labels on purpose. Training and test rows are treated alike, so they keep one distribution."""

from dataclasses import replace

import numpy as np

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import input_groups
from ibrun.seeding import stream


def shuffle_labels(data: Dataset, seed: int) -> Dataset:
    """Permute the targets, within the training pool and within the fixed test split.

    Copies of an input all take the new label of the first. They can then be memorised as before, so the control
    fails whenever a measurement mistakes memory for information.
    """
    # The tag keeps this stream apart from those that draw each network's sample from the same seed.
    generator = stream([seed, *b"labels"])
    pool_order = generator.permutation(data.pool)
    test_order = data.pool + generator.permutation(data.held_out)
    order = np.concatenate([pool_order, test_order])

    _, first_rows, groups = np.unique(input_groups(data.identities), return_index=True, return_inverse=True)
    return replace(data, targets=data.targets[order[first_rows[groups]]])


def add_label_noise(data: Dataset, share: float, seed: int) -> Dataset:
    """Give this share of the training pool, and of the fixed test split, one of the other classes at random.

    With one seed, a larger share changes the same rows in the same way, and more. A soft label's probabilities move
    round the classes together.

    Example:
        ``add_label_noise(data, 0.1, seed=0)`` changes 410 of 4,096 labels.
    """
    generator = stream([seed, *b"label noise"])
    classes = len(data.classes)
    targets = data.targets.copy()

    for part in (targets[: data.pool], targets[data.pool :]):
        order = generator.permutation(len(part))
        shifts = generator.integers(1, classes, size=len(part))
        rows = order[: round(share * len(part))]
        old_columns = (np.arange(classes) - shifts[rows, None]) % classes
        part[rows] = np.take_along_axis(part[rows], old_columns, axis=1)
    return replace(data, targets=targets)
