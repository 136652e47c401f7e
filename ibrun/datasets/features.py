"""How users' features are filled and scaled. Only the training rows set a scale or fill a gap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Unscaled
from ibrun.datasets.wording import counted, listed
from ibrun.errors import UserError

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


# How users' images are arranged and scaled.

_CHANNEL_COUNTS = (1, 3, 4)  # grey, colour, and colour with transparency
_USUAL_WHITES = (1, 255)
_OVERSHOOT = 0.25  # resizing and noise push pixels beyond black and white, by up to this share of the range
_DIMMEST = 0.25  # images whose bright pixels stay below this share of white are on some other scale


def channels_first(images: NDArray[Any], source: str) -> NDArray[Any]:
    """Arrange images as (row, channel, height, width)."""
    if images.ndim == 3:
        return images[:, None]

    _, first, middle, last = images.shape
    can_be_first = first in _CHANNEL_COUNTS
    can_be_last = last in _CHANNEL_COUNTS

    # In tiny images both could be the channels. The two equal axes are then the picture.
    if can_be_first and can_be_last and first != last:
        can_be_first = middle == last
        can_be_last = first == middle
        if can_be_first == can_be_last:
            raise UserError(
                f"{source}: cannot tell which axis of images {images.shape} holds the channels. "
                "Save them as (row, height, width) or as flat rows."
            )

    if can_be_last and not can_be_first:
        return images.transpose(0, 3, 1, 2)
    return images


def scale_pixels(images: NDArray[np.number], training_rows: int) -> Scaled:
    """Flatten finite images to (row, feature), and bring them to about [0, 1] by one map for all pixels.

    The map comes from the first `training_rows` images, and is not set by the brightest or darkest 1% of them if those
    stray from the rest. So neither a test image nor a stray pixel can spoil it.
    """
    pixels = images.astype(np.float32, order="C").reshape(len(images), -1)
    black, white = _black_and_white(pixels[:training_rows])

    notes = []
    if (black, white) != (0, 1):
        pixels -= black
        pixels /= white - black
        notes.append(f"Scaled the pixels so that {black:g} becomes 0 and {white:g} becomes 1.")

    strays = np.count_nonzero(pixels < -FENCE_WIDTHS) + np.count_nonzero(pixels > 1 + FENCE_WIDTHS)
    if strays:
        np.clip(pixels, -FENCE_WIDTHS, 1 + FENCE_WIDTHS, out=pixels)
        notes.append(f"Clipped {counted(int(strays), 'pixel')} far outside the rest.")
    return Scaled(pixels, notes, unscaled=images.view)


def _black_and_white(pixels: NDArray[np.float32]) -> tuple[float, float]:
    """Find the pixel values that are to become 0 and 1."""
    darkest = np.sort(pixels.min(axis=1))
    brightest = np.sort(pixels.max(axis=1))
    low = float(middle_range(darkest, TAIL_SHARE)[0])
    high = float(middle_range(brightest, TAIL_SHARE)[1])
    if high <= low:  # nearly all images are blank
        low = float(darkest[0])
        high = float(brightest[-1])

    for white in _USUAL_WHITES:
        if low >= -_OVERSHOOT * white and _DIMMEST * white <= high <= (1 + _OVERSHOOT) * white:
            return 0, white
    if high == low:
        return low, low + max(1, abs(low))

    # The very darkest and brightest pixels set the scale, unless they stray from the rest.
    margin = _OVERSHOOT * (high - low)
    if darkest[0] >= low - margin:
        low = float(darkest[0])
    if brightest[-1] <= high + margin:
        high = float(brightest[-1])
    return low, high
