"""Long computations as lists of short steps, run side by side and resumed after a kill."""

import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor

from ibrun.store.atomic import replacing

CHECKPOINT_SECONDS = 10.0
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
    words = np.random.SeedSequence([zlib.crc32(name.encode()), index, seed]).generate_state(1)
    return Generator().manual_seed(int(words[0]))


def run_computations(
    stages: Sequence[Sequence[Computation]], seed: int, scratch: Path, identity: str, progress: Callable[[float], None]
) -> None:
    """Finish the stages in turn. Checkpoints in ``scratch`` are used if they were written under the same identity.

    Each computation has one thread to itself: small networks run faster so than split over cores, and no number
    depends on how many cores there are. ``progress`` is called from the caller's thread, with the fraction done.
    """
    total_seconds = sum(computation.seconds for stage in stages for computation in stage)
    seconds_done = {computation.name: 0.0 for stage in stages for computation in stage}
    stopping = threading.Event()

    def finish(computation: Computation) -> None:
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

        path = scratch / f"{computation.name}.npz"
        steps_done = _restore(computation, path, identity)
        seconds_done[computation.name] = sum(step.seconds for step in computation.steps[:steps_done])

        last_saved = time.monotonic()
        for step in computation.steps[steps_done:]:
            if stopping.is_set():
                return
            step.run(seeded(seed, computation.name, steps_done + 1))
            steps_done += 1
            seconds_done[computation.name] += step.seconds

            if time.monotonic() - last_saved >= CHECKPOINT_SECONDS or steps_done == len(computation.steps):
                _save(computation, path, identity, steps_done)
                last_saved = time.monotonic()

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
                progress(min(1.0, sum(seconds_done.values()) / total_seconds))
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    progress(1.0)


def _save(computation: Computation, path: Path, identity: str, steps: int) -> None:
    """Write the computation's state after so many steps."""
    arrays: dict[str, Any] = {name: tensor.detach().cpu().numpy() for name, tensor in computation.state.items()}
    with replacing(path) as file:
        np.savez(file, identity=f"{identity}/{len(computation.steps)}", steps=steps, **arrays)


def _restore(computation: Computation, path: Path, identity: str) -> int:
    """Load the checkpoint and return the steps that it had taken: 0 if it is missing, damaged or another job's."""
    try:
        with path.open("rb") as file, np.load(file) as stored:
            if stored["identity"] != f"{identity}/{len(computation.steps)}":
                return 0
            steps = int(stored["steps"])
            arrays = {name: stored[name] for name in computation.state}
    except (FileNotFoundError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return 0

    for name, tensor in computation.state.items():
        tensor.detach().copy_(torch.from_numpy(arrays[name]))
    return steps
