"""How users' images are arranged and scaled."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.features import FENCE_WIDTHS, TAIL_SHARE, Scaled, middle_range
from ibrun.datasets.wording import counted
from ibrun.errors import UserError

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
