"""The one resumable loop. Work goes in stretches of 1 to 3 seconds, so that it shows progress and can stop.
Where the stretches end changes no result."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ibrun.runner.checkpoint import Checkpoint, State

Progress = Callable[[float], None]  # is told what fraction of the work is done

STRETCH_SECONDS = 1.0
MOST_GROWTH = 8  # of a stretch over the last one, whose timing may be mostly overhead

# Each network costs some calls of Python in every stretch, so a larger ensemble than this takes longer stretches.
_USUAL_NETWORKS = 50
_MOST_LENGTHENING = 3


class Work(ABC):
    """A long computation that can be cut anywhere between two stretches."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether nothing is left to do."""

    @abstractmethod
    def advance(self) -> float:
        """Do the next stretch, and return the fraction of the whole that is now done."""

    def state(self) -> State:
        """Return what it takes to go on from here, apart from the checkpoint's logs."""
        return {}

    def restore(self, state: State) -> None:  # noqa: B027 (work that only appends to logs has nothing to restore)
        """Go back to a state that ``state`` returned."""


def run_resumably(work: Work, checkpoint: Checkpoint, progress: Progress) -> None:
    """Finish the work, starting from the checkpoint if there is one, and saving one every few seconds."""
    state = checkpoint.load()
    if state is not None:
        work.restore(state)

    while not work.finished:
        fraction = work.advance()
        if checkpoint.due:
            checkpoint.save(work.state())
        progress(fraction)


class Pace:
    """Learns how many items, such as training steps, fit in a stretch."""

    def __init__(self, most: int = 2**62, networks: int = 1) -> None:
        self.items = 1  # that the next stretch may take
        self.seconds_each = 1e-9
        self._most = most
        lengthening = min(max(1, networks / _USUAL_NETWORKS), _MOST_LENGTHENING)
        self._stretch_seconds = lengthening * STRETCH_SECONDS

    @contextmanager
    def timing(self, items: int) -> Iterator[None]:
        """Time a block that handles this many items, and size the next stretch by it."""
        start = time.perf_counter()
        yield
        if items:
            self.seconds_each = (time.perf_counter() - start) / items
            affordable = int(self._stretch_seconds / self.seconds_each)
            self.items = max(1, min(MOST_GROWTH * self.items, affordable, self._most))
