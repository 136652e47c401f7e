"""Which rows a network trains on, and which rows test it.

A network that meets a training input again in its test passes by memory alone. So all copies of an input stay on one
side of the split.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset

# Below this many distinct inputs, a 95% sample cannot leave a whole input out. If each of them also recurs often, the
# rows are draws from a small discrete distribution, and the natural test is more draws from it.
FEW_INPUTS = 20
MANY_COPIES = 5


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
        Exactly `examples` row numbers, sorted. They hold all copies of their inputs, except for the one input that
        the end of the sample divides.

    Example:
        sample = draw_sample(data, np.random.default_rng(0), examples=100)
        test = held_out_rows(data, sample)
    """
    row_order = generator.permutation(data.n_train)
    if not (by_input and _splits_by_input(data)):
        return np.sort(row_order[:examples]).astype(np.uint32)

    # Take whole inputs, in random order, for as long as they fit.
    input_order = _shuffle_inputs(data.copies, generator)
    rows_so_far = np.cumsum(data.copies[input_order])
    whole_inputs = int(np.searchsorted(rows_so_far, examples, side="right"))
    is_taken = np.zeros(len(data.copies), bool)
    is_taken[input_order[:whole_inputs]] = True
    in_sample = is_taken[data.input_numbers]

    # Fill the sample up with some copies of the next input.
    lacking = examples - np.count_nonzero(in_sample)
    if lacking:
        is_copy = data.input_numbers == input_order[whole_inputs]
        shuffled_copies = row_order[is_copy[row_order]]
        in_sample[shuffled_copies[:lacking]] = True
    return np.flatnonzero(in_sample).astype(np.uint32)


def held_out_rows(data: Dataset, sample: NDArray[np.integer]) -> NDArray[np.uint32]:
    """Return the sorted rows that test a network which trained on the rows `sample`.

    They are the fixed test split if there is one, and otherwise the rows whose input does not occur in the sample.
    Data with only a few inputs, each repeated often, is tested on all rows outside the sample.
    """
    if data.n_test:
        return np.arange(data.n_train, len(data.inputs), dtype=np.uint32)

    if _splits_by_input(data):
        is_trained_on = np.zeros(len(data.copies), bool)
        is_trained_on[data.input_numbers[sample]] = True
        is_seen = is_trained_on[data.input_numbers]
    else:
        is_seen = np.zeros(data.n_train, bool)
        is_seen[sample] = True
    return np.flatnonzero(~is_seen).astype(np.uint32)


def input_groups(identities: NDArray[np.int64]) -> NDArray[np.intp]:
    """Number the rows so that copies of an input share a number, given a hash of each row's input.

    Draws from a small discrete distribution are no copies, and each gets a number of its own.
    """
    distinct, numbers = np.unique(identities, return_inverse=True)
    return np.arange(len(identities)) if _has_few_inputs(len(distinct), len(identities)) else numbers


def repeated_test_rows(data: Dataset) -> int:
    """Count the rows of a fixed test split that are copies of a training input."""
    groups = input_groups(data.row_hashes)
    return int(np.isin(groups[data.n_train :], groups[: data.n_train]).sum())


def split_notes(data: Dataset) -> list[str]:
    """Tell the user how the data is split, where that is more than a plain random choice of rows."""
    if data.n_test:
        note = f"The {data.n_test:,} test rows are a fixed split. They set no scale and fill no gap."
        repeated = repeated_test_rows(data)
        if repeated:
            note += f" {repeated:,} of them repeat a training input. They count in the accuracy, but in no bound."
        return [note]

    counts = f"The {data.n_train:,} rows hold {len(data.copies):,} distinct inputs."
    if _splits_by_input(data):
        return [f"{counts} Copies of an input stay on one side of the split."]
    if len(data.copies) < data.n_train:
        return [f"{counts} That is too few to hold any out, so the test rows are other draws of the same inputs."]
    return []


def _splits_by_input(data: Dataset) -> bool:
    """Say whether the split has to keep copies of an input together, or can take rows one by one."""
    if data.n_test:
        return False
    distinct = len(data.copies)
    return distinct < data.n_train and not _has_few_inputs(distinct, data.n_train)


def _has_few_inputs(distinct: int, rows: int) -> bool:
    """Say whether the rows are independent draws from a small discrete distribution."""
    return distinct < FEW_INPUTS and rows >= MANY_COPIES * distinct


def _shuffle_inputs(copies: NDArray[np.intp], generator: np.random.Generator) -> NDArray[np.int64]:
    """Put the distinct inputs in random order, with one of no more than the average number of copies at the end."""
    order = generator.permutation(len(copies))

    # A very common input at the end would be divided by every large sample, and nothing would be left to test on.
    last_rare = np.flatnonzero(copies[order] <= copies.mean())[-1]
    order[[last_rare, -1]] = order[[-1, last_rare]]
    return order
