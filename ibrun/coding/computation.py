"""Long computations as lists of short steps, run side by side and resumed after a kill."""

import threading
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

import torch
from torch import Generator, Tensor

from ibrun.runner.checkpoint import Checkpoint, Progress, State, Work, run_resumably
from ibrun.seeding import seed_sequence

PROGRESS_SECONDS = 0.2  # between reports of progress
QUICK_STEP_SECONDS = 1e-3


@dataclass(frozen=True)
class Step:
    """A short piece of a computation."""

    run: Callable[[Generator], None]
    seconds: float  # a rough estimate for one core, which orders computations and scales progress


@dataclass(frozen=True, eq=False)
class Computation:
    """The work of one model, as steps with a possible checkpoint after each.

    A step changes nothing but the tensors of ``state``, in place, and draws only from the generator that it is given.
    """

    name: str
    state: dict[str, Tensor]
    steps: list[Step] = field(default_factory=list)

    def add(self, run: Callable[[Generator], None], seconds: float = QUICK_STEP_SECONDS) -> None:
        """Append a step that takes roughly so many seconds."""
        self.steps.append(Step(run, seconds))

    @property
    def seconds(self) -> float:
        """Return the rough time of all the steps, on one core."""
        return sum(step.seconds for step in self.steps)


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut start:stop into consecutive slices of at most ``size``."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def seeded(seed: int, name: str, index: int = 0) -> Generator:
    """Return a CPU generator that depends on these three arguments alone."""
    words = seed_sequence([zlib.crc32(name.encode()), index, seed]).generate_state(1)
    return Generator().manual_seed(int(words[0]))


class ComputationRun(Work):
    """A computation under way, which takes one step at a time. Each step has a generator of its own."""

    def __init__(self, computation: Computation, seed: int) -> None:
        self.computation = computation
        self.seed = seed
        self.steps_done = 0
        self._seconds_after = list(accumulate((step.seconds for step in computation.steps), initial=0.0))

    @property
    def finished(self) -> bool:
        """Return whether every step has been taken."""
        return self.steps_done == len(self.computation.steps)

    @property
    def seconds_done(self) -> float:
        """Return the rough time of the steps taken so far."""
        return self._seconds_after[self.steps_done]

    def advance(self) -> float:
        """Take the next step, and return the fraction of the computation that is done."""
        step = self.computation.steps[self.steps_done]
        step.run(seeded(self.seed, self.computation.name, self.steps_done + 1))
        self.steps_done += 1
        return self.seconds_done / self._seconds_after[-1]

    def state(self) -> State:
        """Return the computation's tensors as arrays, with the number of steps taken."""
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in self.computation.state.items()}
        return arrays | {"steps_done": self.steps_done}

    def restore(self, state: State) -> None:
        """Fill the computation's tensors from a saved state."""
        for name, tensor in self.computation.state.items():
            tensor.detach().copy_(torch.from_numpy(state[name]))
        self.steps_done = int(state["steps_done"])


def run_computations(
    stages: Sequence[Sequence[Computation]], seed: int, scratch: Path, identity: str, progress: Progress
) -> None:
    """Finish the stages in turn. Checkpoints in ``scratch`` are used if they were written under the same identity.

    Each computation has one thread to itself: small networks run faster so than split over cores, and no number
    depends on how many cores there are. ``progress`` is called from the caller's thread, with the fraction done.
    """
    total_seconds = sum(computation.seconds for stage in stages for computation in stage)
    runs = {computation: ComputationRun(computation, seed) for stage in stages for computation in stage}
    stopping = threading.Event()

    def stop_if_asked(_: float) -> None:
        if stopping.is_set():
            raise CancelledError

    def finish(computation: Computation) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # arithmetic on denormal numbers is very slow

        checkpoint = Checkpoint(scratch, f"{identity}/{len(computation.steps)}", computation.name)
        run_resumably(runs[computation], checkpoint, stop_if_asked)

        # The results are in memory until every model has finished, so a kill before then must find them saved.
        checkpoint.save(runs[computation].state())

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    try:
        for stage in stages:
            longest_first = sorted(stage, key=lambda computation: -computation.seconds)
            running = {pool.submit(finish, computation) for computation in longest_first}
            while running:
                finished, running = wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()  # raises what the computation raised
                seconds_done = sum(run.seconds_done for run in runs.values())
                progress(min(1.0, seconds_done / total_seconds))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    progress(1.0)
