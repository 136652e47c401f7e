"""The epochs at which a run is measured and its weights are kept."""

import numpy as np
from numpy.typing import NDArray

_NEARLY = 0.03  # an epoch this close to a round number moves onto it


def log_spaced(epochs: int, points: int) -> NDArray[np.int64]:
    """Return epoch 0, and at most ``points`` epochs from 1 to the last that rise by an even factor, or by 1 where that
    is more. One within 3% of a round number, such as 400, moves onto it."""
    chosen = [0, 1]
    while chosen[-1] < epochs:
        remaining = max(points + 1 - len(chosen), 1)
        factor = (epochs / chosen[-1]) ** (1 / remaining)
        chosen.append(max(chosen[-1] + 1, round(chosen[-1] * factor)))
    schedule = np.array(chosen)

    round_numbers = [digit * 10**power for power in range(len(str(epochs))) for digit in range(1, 10)]
    for number in round_numbers:
        nearest = np.abs(schedule - number).argmin()
        is_last = schedule[nearest] == epochs
        if number < epochs and not is_last and abs(schedule[nearest] / number - 1) < _NEARLY:
            schedule[nearest] = number
    return schedule


def nearest_epochs(epochs: NDArray[np.int64], points: int) -> NDArray[np.int64]:
    """Return the positions that thin rising ``epochs`` to about ``points`` log-spaced ones, with the first and last."""
    if len(epochs) <= points + 1:
        return np.arange(len(epochs))
    return np.unique(np.searchsorted(epochs, log_spaced(int(epochs[-1]), points)))


def at_shares(epochs: NDArray[np.int64], shares: tuple[float, ...]) -> NDArray[np.int64]:
    """Return the distinct positions among ``epochs`` that lie nearest to these shares of the run's length."""
    return np.unique([np.abs(epochs - share * epochs[-1]).argmin() for share in shares])
