"""The sizes of a run: its training sample, its batches, and the epochs at which snapshots are taken."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.options.settings import setting

Epochs = NDArray[Any]  # These rise, and are whole numbers unless some snapshots lie within an epoch.

MANY_STEPS = 32  # From this many steps in an epoch, snapshots are also taken within the first epochs.
_FINEST_FACTOR = 2 ** (1 / 3)  # The steps of those snapshots rise by at least this factor.
_NEARLY = 0.03  # An epoch within this share of a round number moves onto that number.


@dataclass(frozen=True, kw_only=True)
class Sample:
    """The keys of the group ``sample``."""

    fraction: float = setting(meaning="the share of the rows that each network trains on", between=(1e-9, 1.0))

    def size(self, n_train: int) -> int:
        """Return the number of training examples, out of the ``n_train`` rows that may be trained on."""
        examples = round(self.fraction * n_train)
        if not examples:
            raise UserError(f"sample.fraction={self.fraction} of {n_train} rows is no example. Raise it.")
        return examples


@dataclass(frozen=True, kw_only=True)
class Batch:
    """The keys of the group ``batch``."""

    size: int | None = setting(meaning="examples in a batch; null is the whole sample", between=(1, 10**9))

    def within(self, examples: int) -> int:
        """Return the batch size in effect on a training sample of this many examples."""
        return min(self.size or examples, examples)


def steps_per_epoch(examples: int, batch: int) -> int:
    """Count an epoch's batches, of which the last may be smaller."""
    return -(-examples // batch)


def log_spaced(epochs: int, points: int) -> NDArray[np.int64]:
    """Return epoch 0, and at most ``points`` log-spaced epochs from 1 to the last.

    They rise by at least 1. An epoch within 3% of a round number, such as 400, moves onto that number.
    """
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


def within_first_epochs(epochs: int, points: int, epoch_steps: int) -> NDArray[np.float64]:
    """Return fractions of epochs, at log-spaced steps from the first on, until whole epochs lie as close together.

    Much of the fitting can be over before a long epoch ends. There are none if an epoch has only a few steps.
    """
    if epoch_steps < MANY_STEPS:
        return np.array([])
    factor = max(_FINEST_FACTOR, (epochs * epoch_steps) ** (1 / points))
    last_step = epoch_steps * min(epochs, max(1, 1 / (factor - 1)))
    steps = np.unique(np.rint(factor ** np.arange(np.log(last_step) / np.log(factor))))
    return steps[steps % epoch_steps != 0] / epoch_steps


def nearest_epochs(epochs: Epochs, points: int) -> NDArray[np.int64]:
    """Return the positions that thin rising ``epochs`` to about ``points`` log-spaced ones, with the first and last.

    Fractions of epochs are thinned apart from the whole ones, also to at most ``points``.
    """
    whole = np.flatnonzero(epochs % 1 == 0)
    if len(whole) > points + 1:
        whole = whole[np.searchsorted(epochs[whole], log_spaced(int(epochs[-1]), points))]

    fractions = np.flatnonzero(epochs % 1 != 0)
    stride = max(1, -(-len(fractions) // points))
    return np.union1d(whole, fractions[::stride])


def at_shares(epochs: Epochs, shares: tuple[float, ...]) -> NDArray[np.int64]:
    """Return the distinct positions among ``epochs`` that lie nearest to these shares of the run's length."""
    return np.unique([np.abs(epochs - share * epochs[-1]).argmin() for share in shares])
