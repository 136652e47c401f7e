"""Long computations as lists of short steps, which run side by side and resume exactly after a kill."""

import threading
import zlib
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

import torch
from torch import Generator, Tensor

from ibrun.runner.checkpoint import Checkpoint, Progress, State
from ibrun.seeding import seed_sequence

PROGRESS_SECONDS = 0.2  # Progress is reported at this interval.


class Computation:
    """The work of one model, as steps with a possible checkpoint after each.

    A step changes nothing but the tensors of ``state``, in place, and draws only from the generator that it is given.
    That generator depends on the seed, the computation's name and the step's number, so resuming changes no result.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.state: dict[str, Tensor] = {}
        self.steps: list[Callable[[Generator], object]] = []
        self.steps_done = 0
        self.seconds_after = [0.0]  # Entry i is the rough time of the first i steps.

    def register(self, name: str, tensor: Tensor) -> Tensor:
        """Add a tensor to the state, and return it."""
        self.state[name] = tensor
        return tensor

    def add(self, step: Callable[[Generator], object], seconds: float = 1e-3) -> None:
        """Append a step. Its rough time on one core orders the computations and scales the progress."""
        self.steps.append(step)
        self.seconds_after.append(self.seconds_after[-1] + seconds)

    def advance(self, seed: int) -> None:
        """Take the next step."""
        self.steps[self.steps_done](seeded(seed, self.name, self.steps_done + 1))
        self.steps_done += 1

    def arrays(self) -> State:
        """Return what a checkpoint must hold."""
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in self.state.items()}
        return arrays | {"steps_done": self.steps_done}

    def restore(self, arrays: State) -> None:
        """Go back to a state that ``arrays`` returned."""
        for name, tensor in self.state.items():
            tensor.detach().copy_(torch.from_numpy(arrays[name]))
        self.steps_done = int(arrays["steps_done"])


def spans(start: int, stop: int, size: int) -> list[slice]:
    """Cut start:stop into consecutive slices of at most ``size``."""
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def seeded(seed: int, name: str, index: int = 0) -> Generator:
    """Return a CPU generator that depends on these three arguments alone."""
    words = seed_sequence([zlib.crc32(name.encode()), index, seed]).generate_state(1)
    return Generator().manual_seed(int(words[0]))


def run_computations(
    stages: Sequence[Collection[Computation]], seed: int, scratch: Path, identity: str, progress: Progress
) -> None:
    """Finish the stages in turn. Checkpoints in ``scratch`` are used if they were written under the same identity.

    Each computation has one thread to itself: small networks run faster that way than split over cores, and no
    result depends on the number of cores. ``progress`` is called from the caller's thread.
    """
    computations = [computation for stage in stages for computation in stage]
    total_seconds = sum(computation.seconds_after[-1] for computation in computations)
    stopping = threading.Event()

    def finish(computation: Computation) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # Arithmetic on denormal numbers is very slow.

        checkpoint = Checkpoint(scratch, f"{identity}/{len(computation.steps)}", computation.name)
        if arrays := checkpoint.load():
            computation.restore(arrays)

        # The results stay in memory until every model has finished, so the last step is always saved.
        while computation.steps_done < len(computation.steps) and not stopping.is_set():
            computation.advance(seed)
            if checkpoint.due or computation.steps_done == len(computation.steps):
                checkpoint.save(computation.arrays())

    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads)
    try:
        for stage in stages:
            longest_first = sorted(stage, key=lambda computation: -computation.seconds_after[-1])
            running = {pool.submit(finish, computation) for computation in longest_first}
            while running:
                finished, running = wait(running, timeout=PROGRESS_SECONDS, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()  # This raises whatever the computation raised.
                seconds_done = sum(computation.seconds_after[computation.steps_done] for computation in computations)
                progress(seconds_done / total_seconds)
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    progress(1.0)
