"""Which rows a network trains on, and which rows test it.

Each network draws its own training sample. It is tested on the fixed test split if there is one, and otherwise on the
other rows. A duplicate of a training input can be classified by memory alone, so the split is a group split: all rows
with the same input stay on one side.

The exception is data with fewer than 20 distinct inputs and 5 or more rows of each on average. A 95% sample could not
leave a whole input out. Such rows are independent draws from a small discrete distribution, and are split row by row.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset

_FEW_INPUTS = 20
MANY_DUPLICATES = 5


def draw_sample(
    data: Dataset, generator: np.random.Generator, examples: int, by_input: bool = True
) -> NDArray[np.uint32]:
    """Draw the rows that one network trains on.

    Args:
        data: The dataset. Rows of its fixed test split are never drawn.
        generator: The source of randomness. From the same state, a smaller sample is a subset of a larger one.
        examples: The number of rows to draw, at most `data.n_train`.
        by_input: If false, rows are drawn one by one, as they were for results in format 1.

    Returns:
        Exactly `examples` row numbers, sorted. They hold all duplicates of their inputs, except for the one input that
        the end of the sample divides. The other duplicates of that input are neither trained nor tested on.

    Example:
        sample = draw_sample(data, np.random.default_rng(0), examples=100)
        test = held_out_rows(data, sample)
    """
    row_order = generator.permutation(data.n_train)
    if not (by_input and _splits_by_input(data)):
        return np.sort(row_order[:examples]).astype(np.uint32)

    # Shuffle the distinct inputs, and put last one that has at most the average number of rows. A very common input in
    # last place would be divided by every large sample, and no row would be left to test on.
    input_order = generator.permutation(len(data.input_counts))
    last_rare = np.flatnonzero(data.input_counts[input_order] <= data.input_counts.mean())[-1]
    input_order[[last_rare, -1]] = input_order[[-1, last_rare]]

    # Take whole inputs for as long as they fit.
    whole_inputs = int(np.searchsorted(np.cumsum(data.input_counts[input_order]), examples, side="right"))
    in_sample = np.isin(data.input_numbers, input_order[:whole_inputs], kind="table")

    # Fill the sample up with some duplicates of the next input.
    lacking = examples - np.count_nonzero(in_sample)
    if lacking:
        is_duplicate = data.input_numbers == input_order[whole_inputs]
        in_sample[row_order[is_duplicate[row_order]][:lacking]] = True
    return np.flatnonzero(in_sample).astype(np.uint32)


def held_out_rows(data: Dataset, sample: NDArray[np.integer]) -> NDArray[np.uint32]:
    """Return the sorted rows that test a network which trained on the rows `sample`.

    They are the fixed test split if there is one, and otherwise the rows whose input does not occur in the sample.
    Data with only a few inputs, each repeated often, is tested on all rows outside the sample.
    """
    if data.n_test:
        return np.arange(data.n_train, len(data.inputs), dtype=np.uint32)

    groups = data.input_numbers if _splits_by_input(data) else np.arange(data.n_train)
    is_trained_on = np.zeros(data.n_train, bool)
    is_trained_on[groups[sample]] = True
    return np.flatnonzero(~is_trained_on[groups]).astype(np.uint32)


def input_groups(row_hashes: NDArray[np.int64]) -> NDArray[np.intp]:
    """Number the rows so that duplicate inputs share a number.

    Draws from a small discrete distribution do not count as duplicates, so each of them gets a number of its own.
    """
    distinct, numbers = np.unique(row_hashes, return_inverse=True)
    return np.arange(len(row_hashes)) if _has_few_inputs(len(distinct), len(row_hashes)) else numbers


def repeated_test_rows(data: Dataset) -> int:
    """Count the rows of a fixed test split that duplicate a training input."""
    groups = input_groups(data.row_hashes)
    return int(np.isin(groups[data.n_train :], groups[: data.n_train]).sum())


def split_notes(data: Dataset) -> list[str]:
    """Tell the user how the data is split, where that is more than a plain random choice of rows."""
    if data.n_test:
        note = f"The {data.n_test:,} test rows are a fixed split. They are not used to scale or impute."
        repeated = repeated_test_rows(data)
        if repeated:
            note += f" {repeated:,} of them repeat a training input. They count in the accuracy, but in no bound."
        return [note]

    counts = f"The {data.n_train:,} rows hold {len(data.input_counts):,} distinct inputs."
    if _splits_by_input(data):
        return [f"{counts} Duplicate inputs stay on one side of the split."]
    if len(data.input_counts) < data.n_train:
        return [f"{counts} That is too few to hold any out, so the test rows are other draws of the same inputs."]
    return []


def _splits_by_input(data: Dataset) -> bool:
    """Say whether the split has to keep duplicate inputs together, or can take rows one by one."""
    return (
        not data.n_test
        and len(data.input_counts) < data.n_train
        and not _has_few_inputs(len(data.input_counts), data.n_train)
    )


def _has_few_inputs(distinct: int, rows: int) -> bool:
    """Say whether the rows are independent draws from a small discrete distribution."""
    return distinct < _FEW_INPUTS and rows >= MANY_DUPLICATES * distinct
