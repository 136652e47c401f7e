"""Labels that measure a quantity, such as an age or a price: recognising them, and cutting them into classes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError

_FEW_VALUES = 20  # up to this many whole numbers are classes, however they are filled
_ROWS_OF_SMALLEST_CLASS = 5
_ROWS_OF_AVERAGE_CLASS = 20


@dataclass(frozen=True)
class Cut:
    """Classes that are ranges of a quantity."""

    upper_edges: NDArray[np.float64]  # the greatest value of each class but the last
    names: tuple[str, ...]
    rows: NDArray[np.intp]  # the number of rows in each class


def looks_like_quantity(values: NDArray[np.float64], rows: NDArray[np.intp]) -> bool:
    """Say whether sorted whole-number labels, with `rows` rows each, measure something instead of naming classes.

    Many values are classes only if someone evidently made them so. Either they are equally filled, or they are well
    filled and numbered from 0 or 1 without a gap.
    """
    if len(values) <= _FEW_VALUES:
        return False
    if rows.min() < _ROWS_OF_SMALLEST_CLASS:
        return True

    equally_filled = rows.max() - rows.min() <= 1
    numbered = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    well_filled = rows.mean() >= _ROWS_OF_AVERAGE_CLASS
    return not (equally_filled or (numbered and well_filled))


def cut_into_classes(quantity: NDArray[np.float64], classes: int) -> Cut:
    """Cut a quantity (row,) into classes that are as equally filled as they can be while equal values stay together.

    For example, the values 1 to 6 in three classes give "1 to 2", "3 to 4" and "5 to 6".
    """
    values, counts = np.unique(quantity, return_counts=True)
    if len(values) < classes:
        raise UserError(f"dataset.classes is {classes}, but the label has only {len(values)} values. Ask for fewer.")
    rows_below = np.concatenate([[0], np.cumsum(counts)])  # rows_below[i] rows lie below values[i]

    # Each class in turn takes its fair share of the rows that remain, and leaves a value for every later class.
    starts = [0]
    for later_classes in range(classes - 1, 0, -1):
        taken = rows_below[starts[-1]]
        goal = taken + (len(quantity) - taken) / (later_classes + 1)
        start = int(np.searchsorted(rows_below, np.ceil(goal).astype(np.intp)))
        if goal - rows_below[start - 1] < rows_below[start] - goal:
            start -= 1
        starts.append(int(np.clip(start, starts[-1] + 1, len(values) - later_classes)))

    bounds = np.array([*starts, len(values)])
    lowest = values[bounds[:-1]]
    highest = values[bounds[1:] - 1]
    names = tuple(_name_range(low, high) for low, high in zip(lowest, highest, strict=True))
    return Cut(upper_edges=highest[:-1], names=names, rows=np.diff(rows_below[bounds]))


def _name_range(low: float, high: float) -> str:
    """Name the class that holds the values from `low` to `high`."""
    if low == high:
        return f"{low:.12g}"
    return f"{low:.12g} to {high:.12g}"
