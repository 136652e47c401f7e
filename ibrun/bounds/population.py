"""The distribution that examples are drawn from, and the sample sizes that it can support.

The population is the uniform distribution over a dataset's training rows, and a test split is not used. On the 12-bit
tasks this is the true distribution. On other data the rows only stand in for it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError

LARGEST_DEFAULT_SIZE = 2048
DEFAULT_SIZE_COUNT = 5  # Each default size is half of the next.
# Rows that stand in for a distribution must outnumber a sample so many times, so that it holds under 5% of them.
ROWS_PER_EXAMPLE = 20
MOST_CLASSES_LISTED = 20  # An error message lists at most this many classes.


def population_of(data: Dataset, classes: Sequence[str] | None) -> Dataset:
    """Return the rows that make up the population, each equally likely: the training rows, or those of ``classes``."""
    inputs = data.inputs[: data.n_train]
    targets = data.targets[: data.n_train]
    if classes is None:
        return replace(data, inputs=inputs, targets=targets, n_test=0)

    if len(classes) < 2 or not set(classes) <= set(data.classes):
        known = ", ".join(data.classes[:MOST_CLASSES_LISTED])
        more = ", …" if len(data.classes) > MOST_CLASSES_LISTED else ""
        raise UserError(f"bounds.classes=[{', '.join(classes)}] must name two or more of these: {known}{more}.")

    labels = data.labels[: data.n_train]
    columns = [data.classes.index(name) for name in classes]
    for column in columns:
        if column not in labels:
            raise UserError(f"No training row has the class {data.classes[column]}. Remove it from bounds.classes.")
    kept = np.isin(labels, columns)

    # Soft labels may give some probability to the classes that are left out.
    targets = np.ascontiguousarray(targets[kept][:, columns])
    targets = targets / targets.sum(axis=1, keepdims=True)
    return replace(data, inputs=inputs[kept], targets=targets, classes=tuple(classes), n_test=0)


def sample_sizes(population: Dataset, asked: Sequence[int] | None) -> list[int]:
    """Return the sample sizes in rising order: those asked for, or by default those that the population supports.

    The population's error counts the rows that a network trained on. If the rows are only a sample of some wider
    distribution, the gap therefore falls short of the gap on new data, by about the share of the rows in a sample.
    """
    if asked is not None:
        return sorted(asked)

    rows = len(population.inputs)
    largest = LARGEST_DEFAULT_SIZE if population.exhaustive else min(LARGEST_DEFAULT_SIZE, rows // ROWS_PER_EXAMPLE)
    sizes = [largest // 2**halvings for halvings in range(DEFAULT_SIZE_COUNT)]
    sizes = [size for size in sizes if size >= 2]
    if not sizes:
        raise UserError(
            f"{rows} rows are too few to stand in for a population, which takes {2 * ROWS_PER_EXAMPLE}. "
            "Use more data, or set bounds.sizes to take these rows as the whole population."
        )
    return sorted(sizes)


def share_in_sample(rows: int, examples: int) -> float:
    """Return the expected share of the rows that a sample of ``examples``, drawn with replacement, holds."""
    return 1 - (1 - 1 / rows) ** examples


def overlap_note(population: Dataset, examples: int) -> str | None:
    """Return a note for the user if samples of this size hold so many of the rows that they lower the gap."""
    rows = len(population.inputs)
    if population.exhaustive or examples * ROWS_PER_EXAMPLE <= rows:
        return None

    return (
        f"A sample of {examples:,} holds {share_in_sample(rows, examples):.0%} of the {rows:,} rows that stand in for "
        "the population, so the gap on new data is larger than the gap shown. bounds.sizes=null avoids this."
    )
