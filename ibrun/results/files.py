"""Naming files, and writing them so that a kill or a second command cannot damage them."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from ibrun.errors import UserError

Files = dict[str, bytes]  # the contents of files that are yet to be written, by name
LOCK = ".ibrun-lock"
_LONGEST_NAME = 80  # characters


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a scratch file that takes the place of ``path`` once the block has finished.

    Callers hold the folder's lock, so one scratch name is enough, and a later run reuses what a killed one left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.ibrun-partial")
    try:
        with scratch.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_files(folder: Path, files: Files) -> None:
    """Write each file whole or not at all."""
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Keep other commands out of a folder. The lock ends with its process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = FileLock(folder / LOCK).acquire(blocking=wait)
    except Timeout as error:
        raise UserError(f"Another ibrun command is using {folder}. Wait for it, or choose another output.") from error
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise UserError(f"Cannot write to the folder {folder} ({error.strerror}). Choose another output.") from error
    with held:
        yield


def json_bytes(content: Any) -> bytes:
    """Write strict JSON, in which a missing number is null."""
    return (json.dumps(_finite(content), indent=2) + "\n").encode()


def read_json(path: Path) -> Any:
    """Read a JSON file that ibrun wrote."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged. Delete it and run the command again; finished jobs are reused.") from error


def _finite(value: Any) -> Any:
    """Replace NaN and infinity with None, at any depth."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def slug(text: str) -> str:
    """Turn any text into one short file name."""
    safe = re.sub(r"[^\w.,=-]+", "_", text.replace(", ", ","), flags=re.ASCII)
    return safe.strip("._-")[:_LONGEST_NAME]


def checksum(content: bytes) -> str:
    """Hash a file's content, to know it again."""
    return hashlib.sha256(content).hexdigest()[:16]


def next_earlier_folder(folder: Path) -> Path:
    """Return the first of ``earlier/1``, ``earlier/2`` and so on that does not yet exist in a folder."""
    places = (folder / "earlier" / str(number) for number in count(1))
    return next(place for place in places if not place.exists())
