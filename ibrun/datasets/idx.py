"""The IDX file format of MNIST: two zero bytes, a type, a rank, big-endian sizes, then the values."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"
_WORD_BYTES = 4


def read_idx(path: Path, rank: int) -> NDArray[np.uint8]:
    """Read an array of unsigned bytes with `rank` axes, from a gzipped or plain file."""
    content = path.read_bytes()
    if content.startswith(_GZIP):  # not by name: browsers unpack downloads and keep the .gz
        try:
            content = gzip.decompress(content)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise UserError(f"{path} is damaged or cut off ({error}). Replace it with a whole copy.") from error

    # The header is one word for the type and rank, and one for the size of each axis.
    start = _WORD_BYTES * (1 + rank)
    if len(content) < start or not content.startswith(_UNSIGNED_BYTES + bytes([rank])):
        raise UserError(
            f"{path} is not a {rank}-dimensional IDX file of bytes: it starts with {content[:12]!r}. "
            "Replace it with a good copy."
        )

    shape = struct.unpack_from(f">{rank}I", content, offset=_WORD_BYTES)
    if len(content) - start != math.prod(shape):
        raise UserError(
            f"{path} holds {len(content) - start} values but its header promises {math.prod(shape)}. "
            "Replace it with a whole copy."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
