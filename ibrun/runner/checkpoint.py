"""Checkpoints and chunk sizes, with which long work can show its progress and resume.

Growing arrays are appended to ``.npy`` files. A checkpoint then replaces one small file that says how much of each
is valid, so whatever was appended after the last checkpoint is simply written again. A chunk takes 1 to 3 seconds,
and where the chunks end changes no result.
"""

import math
import os
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.results.files import replacing

State = dict[str, Any]  # A state holds arrays and numbers by name, and all of them are loaded as arrays.
Progress = Callable[[float], None]  # This callback is told what fraction of the work is done.

SECONDS_BETWEEN = 2.0  # Checkpoints are at least this far apart.
WORK_PER_SAVE = 20  # At least this many times as long is spent working as saving.
CHUNK_SECONDS = 1.0
_MOST_GROWTH = 8  # A chunk grows by at most this factor, since the last one's time may have been mostly overhead.

# Each network costs some Python calls in every chunk, so larger ensembles than this take longer chunks.
_USUAL_NETWORKS = 50
_MOST_LENGTHENING = 3

_READ_SIZE = 2**24  # bytes


class Log:
    """An array on disk that grows along its first axis until it has its full ``shape``."""

    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.path = path
        self.length = 0  # rows
        self.checksum = 0  # This is the CRC-32 of the rows so far.
        self._header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        self._row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def reopen(self, length: int, checksum: int) -> bool:
        """Cut the file back to its first ``length`` rows, and say whether they have this checksum."""
        self.length = length
        self.checksum = 0
        with self.path.open("r+b" if self.path.exists() else "w+b") as file:
            np.lib.format.write_array_header_1_0(file, self._header)
            file.truncate(file.tell() + length * self._row_bytes)
            for block in iter(lambda: file.read(_READ_SIZE), b""):
                self.checksum = zlib.crc32(block, self.checksum)
        return self.checksum == checksum

    def append(self, rows: NDArray[Any]) -> None:
        """Add rows at the end."""
        content = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data
        with self.path.open("ab") as file:
            file.write(content)
        self.length += len(rows)
        self.checksum = zlib.crc32(content, self.checksum)

    def read(self) -> NDArray[Any]:
        """Return the complete array."""
        return np.load(self.path)


class Checkpoint:
    """The saved state of one piece of work.

    A state that is damaged, or was saved under another ``identity``, is not used. The work then starts again, and
    ends with the same numbers.
    """

    def __init__(self, folder: Path, identity: str, name: str = "state") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{name}.npz"
        self._identity = identity
        self._logs: dict[str, Log] = {}
        self._due = time.monotonic() + SECONDS_BETWEEN

    def log(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Log:
        """Declare an array that the work appends to. All are declared before ``load``."""
        self._logs[name] = Log(self._path.with_name(f"{name}.npy"), shape, dtype)
        return self._logs[name]

    def load(self) -> State | None:
        """Return the last saved state with the logs cut back to match it, or None with the logs emptied."""
        state = self._read()
        usable = str(state.pop("checkpoint_identity", None)) == self._identity
        for name, log in self._logs.items():
            extent = state.pop(f"checkpoint_{name}", None)  # (length, checksum)
            usable = usable and extent is not None and log.reopen(*extent.tolist())
        if usable:
            return state

        self._path.unlink(missing_ok=True)
        for log in self._logs.values():
            log.reopen(length=0, checksum=0)
        return None

    def _read(self) -> State:
        """Return what the state's file holds, or nothing if it is missing or damaged."""
        if not self._path.exists():
            return {}
        with self._path.open("rb") as file:
            try:
                # NumPy alone would miss a damaged shape, since it then stops reading before the checksum.
                if zipfile.ZipFile(file).testzip() is not None:
                    return {}
                file.seek(0)
                return dict(np.load(file))
            except zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError:
                return {}

    @property
    def due(self) -> bool:
        """Whether it is time to save again."""
        return time.monotonic() >= self._due

    def save(self, state: Mapping[str, Any]) -> None:
        """Make the logs durable, together with a state to resume from."""
        start = time.monotonic()
        own: dict[str, Any] = {"checkpoint_identity": self._identity}
        for name, log in self._logs.items():
            with log.path.open("ab") as file:
                os.fsync(file.fileno())
            own[f"checkpoint_{name}"] = [log.length, log.checksum]

        with replacing(self._path) as target:
            np.savez(target, **state, **own)

        now = time.monotonic()
        self._due = now + max(SECONDS_BETWEEN, WORK_PER_SAVE * (now - start))


class ChunkSize:
    """Learns how many items, such as training steps, fit in a chunk."""

    def __init__(self, most: int = 2**62, networks: int = 1) -> None:
        self.items = 1  # The next chunk may take this many items.
        self.seconds_each = 1e-9
        self._most = most
        lengthening = min(max(1, networks / _USUAL_NETWORKS), _MOST_LENGTHENING)
        self._chunk_seconds = lengthening * CHUNK_SECONDS

    @contextmanager
    def timing(self, items: int) -> Iterator[None]:
        """Time a block that handles this many items, and size the next chunk by it."""
        start = time.perf_counter()
        yield
        if items:
            self.seconds_each = (time.perf_counter() - start) / items
            affordable = int(self._chunk_seconds / self.seconds_each)
            self.items = max(1, min(_MOST_GROWTH * self.items, affordable, self._most))
