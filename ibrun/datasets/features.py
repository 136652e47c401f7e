"""How users' features are filled and scaled. Only the training rows set a scale or fill a gap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Unscaled
from ibrun.datasets.wording import counted, listed

# A stray value, such as -9999 for "unknown", lies beyond a fence: so many times the width of the middle 98% of the
# values outside that range. For a normal distribution the fence is 26 standard deviations from the mean.
FENCE_WIDTHS = 5
TAIL_SHARE = 0.01
_SPARSE_SHARE = 0.05
_ROWS_TO_JUDGE_STRAYS = 20
_VALUES_IN_BLOCK = 1 << 20  # blocks of columns keep the float64 copy small


@dataclass(frozen=True)
class Scaled:
    """Inputs (row, feature) that are ready for training, with notes on what was done to them."""

    inputs: NDArray[np.float32]
    notes: list[str]
    unscaled: Unscaled


def scale_features(values: NDArray[np.number], names: Sequence[str], training_rows: int) -> Scaled:
    """Fill gaps with the column's median, and give mean 0 and standard deviation 1 to all but the 0/1 columns.

    Args:
        values: Features (row, feature), with NaN for a gap and no infinity.
        names: What the notes call each feature.
        training_rows: The number of leading rows from which all statistics are taken.
    """
    inputs = np.empty(values.shape, np.float32)
    gaps = np.zeros(len(names), int)
    strays = np.zeros(len(names), int)
    is_scaled = np.zeros(len(names), bool)

    block_columns = max(1, _VALUES_IN_BLOCK // len(values))
    for start in range(0, len(names), block_columns):
        columns = slice(start, start + block_columns)
        block = values[:, columns].astype(np.float64, order="F")
        gaps[columns] = _fill_gaps(block, training_rows)
        is_stray = _clip_strays(block, training_rows)
        strays[columns] = is_stray.sum(axis=0)
        is_scaled[columns] = _standardise(block, is_typical=~is_stray[:training_rows])
        inputs[:, columns] = block

    notes = []
    if gaps.any():
        notes.append(f"Filled gaps with the column's median: {_list_counts(names, gaps)}.")
    if strays.any():
        notes.append(f"Clipped values that lie far outside the rest of their column: {_list_counts(names, strays)}.")
    if is_scaled.any():
        notes.append(f"Scaled {counted(is_scaled.sum(), 'column')} to mean 0 and standard deviation 1.")
    return Scaled(inputs, notes, unscaled=values.view)


def is_exhaustive(inputs: NDArray[np.float32]) -> bool:
    """Say whether the rows are every pattern of their bits once each, whichever two values code a bit."""
    rows, bits = inputs.shape
    if rows != 2**bits:
        return False

    is_high = inputs == inputs.max(axis=0)
    is_low = inputs == inputs.min(axis=0)
    if not (is_high | is_low).all():
        return False

    pattern_numbers = is_high @ 2 ** np.arange(bits)
    return len(np.unique(pattern_numbers)) == rows


def middle_range(ordered: NDArray[np.floating], tail_share: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the ends of values sorted along the rows, without a share (rounded up) of the rows at each end."""
    tail_rows = min(math.ceil(tail_share * len(ordered)), (len(ordered) - 1) // 2)
    return ordered[tail_rows], ordered[-1 - tail_rows]


def _fill_gaps(block: NDArray[np.float64], training_rows: int) -> NDArray[np.intp]:
    """Replace NaN by the column's median, in place, and return the number of gaps in each column."""
    is_gap = np.isnan(block)
    for column in np.flatnonzero(is_gap.any(axis=0)):
        known = block[:training_rows, column][~is_gap[:training_rows, column]]
        # The lower median is a value that occurs, so a 0/1 column stays one.
        median = np.quantile(known, 0.5, method="lower") if len(known) else 0
        block[is_gap[:, column], column] = median
    return is_gap.sum(axis=0)


def _clip_strays(block: NDArray[np.float64], training_rows: int) -> NDArray[np.bool_]:
    """Move values beyond their column's fence onto it, in place, and return where they were."""
    ordered = np.sort(block[:training_rows], axis=0)
    low, high = middle_range(ordered, TAIL_SHARE)

    # In a column that is nearly constant the rare values are the signal, and among a few rows none is a stray.
    inner_low, inner_high = middle_range(ordered, _SPARSE_SHARE)
    keeps_all = (inner_low == inner_high) | (training_rows < _ROWS_TO_JUDGE_STRAYS)
    low = np.where(keeps_all, ordered[0], low)
    high = np.where(keeps_all, ordered[-1], high)

    with np.errstate(over="ignore"):  # a fence at infinity clips nothing, which is right
        margin = FENCE_WIDTHS * (high - low)
        lower_fence = low - margin
        upper_fence = high + margin
    is_stray = (block < lower_fence) | (block > upper_fence)
    np.clip(block, lower_fence, upper_fence, out=block)
    return is_stray


def _standardise(block: NDArray[np.float64], is_typical: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Scale the columns in place by their typical training values, and return which were not 0/1 columns."""
    training = block[: len(is_typical)]  # a view, which follows the changes to the block
    is_scaled = ~((training == 0) | (training == 1)).all(axis=0, where=is_typical)

    # Dividing by the greatest size first keeps squares from overflowing, and centres a constant to exactly 0.
    size = np.abs(training).max(axis=0)
    block /= np.where(is_scaled, size, 1)
    block -= np.where(is_scaled, _of_typical(np.mean, training, is_typical), 0)
    deviation = _of_typical(np.std, training, is_typical)
    block /= np.where(is_scaled & (deviation > 0), deviation, 1)
    return is_scaled


def _of_typical(statistic: Callable[..., Any], values: NDArray[np.float64], is_typical: NDArray[np.bool_]) -> Any:
    """Take a statistic of each column's typical values. NumPy's `where` would sum them less exactly."""
    result = statistic(values, axis=0)
    for column in np.flatnonzero(~is_typical.all(axis=0)):
        result[column] = statistic(values[is_typical[:, column], column])
    return result


def _list_counts(names: Sequence[str], counts: NDArray[np.intp]) -> str:
    """List the columns whose count is not zero, such as "3 in 'age', 1 in 'fare'"."""
    return listed([f"{counts[column]:,} in {names[column]}" for column in np.flatnonzero(counts).tolist()])
