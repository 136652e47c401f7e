"""Preprocessing users' inputs: imputing, clipping and standardising features, and scaling images.

No statistic uses the labels or a fixed test split. Without a fixed split the statistics come from all rows, because the
networks share one array of inputs and each draws its own training sample from it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.text import counted, listed
from ibrun.errors import UserError

_CLIPPING_WIDTHS = 5
_TAIL_SHARE = 0.01
_BLOCK_VALUES = 1 << 20  # Working on blocks of columns keeps the float64 copy small.

_CHANNEL_COUNTS = (1, 3, 4)  # Images are grey, in colour, or in colour with transparency.
_OVERSHOOT = 0.25  # Resizing and noise push pixels beyond black and white, by up to this share of the range.


@dataclass(frozen=True)
class Scaled:
    """Inputs (row, feature) that are ready for training, with notes on what was done to them."""

    inputs: NDArray[np.float32]
    notes: list[str]
    unscaled: Callable[[], NDArray[np.number]]


def scale_features(values: NDArray[np.number], names: Sequence[str], training_rows: int) -> Scaled:
    """Impute missing values, clip outliers, and standardise the columns.

    - A missing value becomes its column's median.
    - An outlier, such as -9999 for "unknown", is clipped to 5 widths outside the range of its column's middle 98%. For
      a normal distribution that is 26 standard deviations from the mean. A column keeps all its training values if it
      has under 20 rows, or if its middle 90% is constant, since its rare values are then the signal.
    - A column of only 0 and 1 is unchanged. Any other gets mean 0 and standard deviation 1, with its outliers left out
      of both statistics. A constant becomes 0.

    Args:
        values: Features (row, feature), with NaN for a missing value and no infinity.
        names: What the notes call each feature.
        training_rows: The number of leading rows from which all statistics are taken.
    """
    inputs = np.empty(values.shape, np.float32)
    missing = np.zeros(len(names), int)
    outliers = np.zeros(len(names), int)
    scaled_columns = 0

    block_columns = max(1, _BLOCK_VALUES // len(values))
    for start in range(0, len(names), block_columns):
        columns = slice(start, start + block_columns)
        block = values[:, columns].astype(np.float64, order="F")
        missing[columns] = _impute_median(block, training_rows)
        is_outlier = _clip_outliers(block, training_rows)
        outliers[columns] = is_outlier.sum(axis=0)
        scaled_columns += _standardise(block, is_inlier=~is_outlier[:training_rows])
        inputs[:, columns] = block

    notes = []
    for action, counts in (("Filled missing values with the column's median", missing), ("Clipped outliers", outliers)):
        places = [f"{counts[column]:,} in {names[column]}" for column in np.flatnonzero(counts).tolist()]
        if places:
            notes.append(f"{action}: {listed(places)}.")
    if scaled_columns:
        notes.append(f"Scaled {counted(scaled_columns, 'column')} to mean 0 and standard deviation 1.")
    return Scaled(inputs, notes, unscaled=values.view)


def _trimmed_range(ordered: NDArray[np.floating], tail_share: float) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the range of values sorted along the rows, after trimming a share (rounded up) at each end."""
    tail_rows = min(math.ceil(tail_share * len(ordered)), (len(ordered) - 1) // 2)
    return ordered[tail_rows], ordered[-1 - tail_rows]


def _impute_median(block: NDArray[np.float64], training_rows: int) -> NDArray[np.intp]:
    """Replace NaN by the column's median, in place, and return the number of missing values in each column."""
    is_missing = np.isnan(block)
    for column in np.flatnonzero(is_missing.any(axis=0)):
        known = block[:training_rows, column][~is_missing[:training_rows, column]]
        # The lower median is a value that occurs, so a 0/1 column stays binary.
        block[is_missing[:, column], column] = np.quantile(known, 0.5, method="lower") if len(known) else 0
    return is_missing.sum(axis=0)


def _clip_outliers(block: NDArray[np.float64], training_rows: int) -> NDArray[np.bool_]:
    """Clip each column to its thresholds, in place, and return where the outliers were."""
    ordered = np.sort(block[:training_rows], axis=0)
    is_nearly_constant = np.equal(*_trimmed_range(ordered, tail_share=0.05))
    keeps_all = is_nearly_constant | (training_rows < 20)
    low, high = np.where(keeps_all, ordered[[0, -1]], _trimmed_range(ordered, _TAIL_SHARE))

    with np.errstate(over="ignore"):  # A threshold that overflows to infinity rightly clips nothing.
        margin = _CLIPPING_WIDTHS * (high - low)
        is_outlier = (block < low - margin) | (block > high + margin)
        np.clip(block, low - margin, high + margin, out=block)
    return is_outlier


def _standardise(block: NDArray[np.float64], is_inlier: NDArray[np.bool_]) -> int:
    """Standardise all but the 0/1 columns in place, by their training inliers, and return how many were scaled."""
    training = block[: len(is_inlier)]  # This view follows the changes to the block.
    is_scaled = ~((training == 0) | (training == 1)).all(axis=0, where=is_inlier)

    # Dividing by the greatest magnitude first keeps squares from overflowing, and centres a constant to exactly 0.
    block /= np.where(is_scaled, np.abs(training).max(axis=0), 1)
    block -= np.where(is_scaled, _of_inliers(np.mean, training, is_inlier), 0)
    deviation = _of_inliers(np.std, training, is_inlier)
    block /= np.where(is_scaled & (deviation > 0), deviation, 1)
    return int(is_scaled.sum())


def _of_inliers(statistic: Callable[..., Any], values: NDArray[np.float64], is_inlier: NDArray[np.bool_]) -> Any:
    """Take a statistic of each column's inliers. NumPy's `where` argument would sum them less exactly."""
    result = statistic(values, axis=0)
    for column in np.flatnonzero(~is_inlier.all(axis=0)):
        result[column] = statistic(values[is_inlier[:, column], column])
    return result


def channels_first(images: NDArray[Any], source: str) -> NDArray[Any]:
    """Arrange images as (row, channel, height, width). The last axis holds the channels if its size is 1, 3 or 4.

    In tiny images the first axis may have such a size too. The two adjacent axes of equal size are then the picture.
    """
    if images.ndim == 3:
        return images[:, None]

    _, first, middle, last = images.shape
    if last not in _CHANNEL_COUNTS or (first in _CHANNEL_COUNTS and last in (first, middle)):
        return images
    if first not in _CHANNEL_COUNTS or first == middle:
        return images.transpose(0, 3, 1, 2)
    raise UserError(
        f"{source}: cannot tell which axis of images {images.shape} holds the channels. "
        "Save them as (row, height, width) or as flat rows."
    )


def scale_pixels(images: NDArray[np.number], training_rows: int) -> Scaled:
    """Flatten finite images to (row, feature), and bring them to about [0, 1] by one affine map for all pixels.

    Images in about [0, 1] are unchanged, and those in about [0, 255] are divided by 255. "About" allows a quarter of
    the range beyond each end, and needs bright pixels of at least a quarter of white. Any other range is mapped onto
    [0, 1]. The range is that of the first `training_rows` images, without the brightest and darkest 1% of them if those
    are outliers. Scaled pixels outside [−5, 6] are clipped.
    """
    pixels = images.astype(np.float32, order="C").reshape(len(images), -1)
    black, white = _black_and_white(pixels[:training_rows])

    notes = []
    if (black, white) != (0, 1):
        pixels -= black
        pixels /= white - black
        notes.append(f"Scaled the pixels so that {black:g} becomes 0 and {white:g} becomes 1.")

    outliers = np.count_nonzero(pixels < -_CLIPPING_WIDTHS) + np.count_nonzero(pixels > 1 + _CLIPPING_WIDTHS)
    if outliers:
        np.clip(pixels, -_CLIPPING_WIDTHS, 1 + _CLIPPING_WIDTHS, out=pixels)
        notes.append(f"Clipped {counted(int(outliers), 'pixel')} far outside the rest.")
    return Scaled(pixels, notes, unscaled=images.view)


def _black_and_white(pixels: NDArray[np.float32]) -> tuple[float, float]:
    """Find the pixel values that are to become 0 and 1."""
    darkest = np.sort(pixels.min(axis=1))
    brightest = np.sort(pixels.max(axis=1))
    low = float(_trimmed_range(darkest, _TAIL_SHARE)[0])
    high = float(_trimmed_range(brightest, _TAIL_SHARE)[1])
    if high <= low:  # Nearly all images are blank.
        low = float(darkest[0])
        high = float(brightest[-1])

    for white in (1, 255):
        if low >= -_OVERSHOOT * white and white / 4 <= high <= (1 + _OVERSHOOT) * white:
            return 0, white
    if high == low:
        return low, low + max(1, abs(low))

    # The very darkest and brightest pixels set the scale, unless they are outliers.
    margin = _OVERSHOOT * (high - low)
    if darkest[0] >= low - margin:
        low = float(darkest[0])
    if brightest[-1] <= high + margin:
        high = float(brightest[-1])
    return low, high
