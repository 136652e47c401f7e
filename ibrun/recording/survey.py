"""One pass over a user's data, for what does not depend on the model."""

import hashlib
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.errors import UserError
from ibrun.recording.examples import Batch, Examples, example_axis, tensors_in
from ibrun.recording.targets import labels_of


class Survey(NamedTuple):
    """A part of the data, without its inputs."""

    identities: NDArray[np.int64]  # a hash of each example's input, by which repeated ones are found
    labels: NDArray[Any] | None  # as ``labels_of`` gives them
    checksum: str


def survey(examples: Examples) -> Survey:
    """Read every example once."""
    hashes = []
    batch_labels = []
    for batch in examples.batches():
        hashes.append(_hash_inputs(batch))
        batch_labels.append(labels_of(batch))

    identities = np.concatenate(hashes)
    labels = joined_labels(batch_labels)
    checksum = hashlib.sha256(identities.tobytes())
    if labels is not None:
        checksum.update(repr(labels.tolist()).encode())
    return Survey(identities, labels, checksum.hexdigest())


def joined_labels(labels: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    """Join batches of labels, unless any has none."""
    present = [each for each in labels if each is not None]
    if len(present) < len(labels):
        return None
    if len({each.shape[1:] for each in present}) > 1:
        raise UserError("Some labels are classes and others are rows of probabilities. Give all in one form.")
    return np.concatenate(present)


def _hash_inputs(batch: Batch) -> NDArray[np.int64]:
    """Hash each example's input. Where the examples cannot be told apart, each counts as distinct."""
    tables = []
    for values in tensors_in(batch.inputs):
        axis = example_axis(values.shape, batch.size)
        if axis is not None and isinstance(values, Tensor):
            rows = values.to_dense().movedim(axis, 0).reshape(batch.size, -1).cpu().flatten().contiguous()
            tables.append(rows.detach().view(torch.uint8).numpy().reshape(batch.size, -1))
        elif axis is not None and values.dtype.kind != "O":
            tables.append(np.ascontiguousarray(np.moveaxis(values, axis, 0).reshape(batch.size, -1)))
    if not tables:
        return np.random.randint(2**63, size=batch.size, dtype=np.int64)  # noqa: NPY002

    digests = []
    for parts in zip(*tables, strict=True):
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        digests.append(digest.digest()[:8])
    return np.frombuffer(b"".join(digests), np.int64)
