"""One pass over a user's data, for what does not depend on the model's weights."""

import hashlib
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.errors import UserError
from ibrun.estimators.labels import IGNORED_LABEL, check_no_missing_label, labelled_rows
from ibrun.recording.calling import Caller, main_tensor
from ibrun.recording.examples import Batch, Examples, example_axis, tensors_in
from ibrun.recording.layers import LayerReader
from ibrun.recording.pooling import named_mask
from ibrun.recording.positions import PositionLabels
from ibrun.recording.targets import joined_labels, labels_of
from ibrun.seeding import stream

# Finding examples that are copies of one another, in whole or in part. Copies must stay in one fold.

# Sequences are compared by their prefixes of these lengths, each about a quarter longer than the last.
_PREFIX_LENGTHS = np.geomspace(4, 4096, 32).round().astype(int)
_COMMON_SHARE = 0.1  # a prefix that a greater share of the sequences have is a template, such as a system prompt


def hash_inputs(batch: Batch, real: Tensor | None) -> NDArray[np.int64]:
    """Hash each example's input. Where the examples cannot be told apart, each counts as distinct.

    ``real`` marks the positions that are no padding. Copies in different batches may be padded to different lengths.
    """
    digests = [hashlib.sha256() for _ in range(batch.size)]
    mask = None if real is None or real.ndim != 2 else real.numpy(force=True)
    is_hashed = False
    for values in tensors_in(batch.inputs):
        axis = example_axis(values.shape, batch.size)
        if axis is None or values.dtype == object:
            continue
        if isinstance(values, Tensor):
            moved = values.detach().to_dense().movedim(axis, 0).cpu()
            examples = moved.flatten().contiguous().view(torch.uint8).numpy().reshape(*moved.shape, -1)
        else:
            examples = np.moveaxis(values, axis, 0)

        is_hashed = True
        for number, example in enumerate(examples):
            if mask is not None and mask.shape == examples.shape[:2]:
                example = example[mask[number]]
            digests[number].update(example.tobytes())

    if not is_hashed:
        return np.random.randint(2**63, size=batch.size, dtype=np.int64)  # noqa: NPY002
    return np.frombuffer(b"".join(digest.digest()[:8] for digest in digests), np.int64)


def hash_prefixes(tokens: NDArray[np.integer], real: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Hash the prefixes of tokens (example, position) without their padding, and return (example, length)."""
    real_first = np.argsort(~real, axis=1, kind="stable")
    codes = np.take_along_axis((tokens.astype(np.uint64) + 1) * real, real_first, axis=1)
    factors = stream(0, "prefix hashes").integers(2**64, size=tokens.shape[1], dtype=np.uint64)
    return (codes * factors).cumsum(axis=1, dtype=np.uint64)[:, np.minimum(_PREFIX_LENGTHS, tokens.shape[1]) - 1]


def group_by_prefix(groups: NDArray[np.intp], prefix_hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Put sequences that begin alike into one group, such as one passage followed by different questions.

    Their first positions are copies, whose labels a probe could look up. A sequence joins those that share its shortest
    uncommon prefix. If all its prefixes are common, it stays in the group that it has in ``groups``.
    """
    keys = groups.astype(np.uint64)
    for hashes in prefix_hashes.T[::-1]:
        _, numbers, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        keys = np.where(counts[numbers] <= _COMMON_SHARE * len(groups), hashes, keys)
    return np.unique(keys, return_inverse=True)[1]


class Survey(NamedTuple):
    """A part of the data, without its inputs. Its size does not grow with the length of the sequences."""

    hashes: NDArray[np.int64]  # of each example's input, by which repeated ones are found
    prefix_hashes: NDArray[np.uint64] | None  # (example, length), if the examples are tokens with a label each
    labels: NDArray[Any] | None  # of each example, if each has one
    position_counts: Counter[int]  # how many positions have each label, if the targets label positions
    rows: int  # the labelled examples or positions; padding that only the model knows of is counted too
    checksum: str


def survey(examples: Examples, reader: LayerReader, positions: PositionLabels | None) -> Survey:
    """Read every example once, and refuse those that cannot be measured."""
    hashes: list[NDArray[np.int64]] = []
    prefix_hashes = []
    batch_labels = []
    position_counts: Counter[int] = Counter()
    checksum = hashlib.sha256()
    done = 0

    for batch in examples.batches():
        _check_inputs(examples.name, batch, done, reader.caller)
        done += batch.size
        hashes.append(hash_inputs(batch, named_mask(reader.caller.named(batch.inputs))))
        checksum.update(hashes[-1].tobytes())
        if positions is None:
            batch_labels.append(labels_of(batch))
            continue

        inputs = reader.caller.inputs(batch)
        real = positions.real(batch, reader.padding(inputs), has_run=False)
        of_positions = positions.labels(batch, real)
        position_counts.update(of_positions[of_positions != IGNORED_LABEL].tolist())
        checksum.update(of_positions.tobytes())
        tokens = positions.tokens(reader.caller.named(inputs), batch)
        if tokens is not None:
            prefix_hashes.append(hash_prefixes(tokens.numpy(force=True), real.numpy()))

    labels = joined_labels(batch_labels) if positions is None else None
    rows = done if positions is None else position_counts.total()
    if labels is not None:
        check_no_missing_label(labels, examples.name)
        checksum.update(repr(labels.tolist()).encode())
        rows = len(labelled_rows(labels))
    if not rows:
        raise UserError(f"All labels of {examples.name} are {IGNORED_LABEL} or padding, so nothing can be measured.")

    prefixes = np.concatenate(prefix_hashes) if len(prefix_hashes) == len(hashes) else None
    return Survey(np.concatenate(hashes), prefixes, labels, position_counts, rows, checksum.hexdigest())


def _check_inputs(name: str, batch: Batch, first_row: int, caller: Caller) -> None:
    """Refuse an input that is NaN or infinite, unless the model copes with it, as with an additive attention mask."""
    for values in tensors_in(batch.inputs):
        axis = example_axis(values.shape, batch.size)
        if axis is None or (isinstance(values, np.ndarray) and values.dtype.kind != "f"):
            continue
        dense = values.to_dense() if isinstance(values, Tensor) else torch.from_numpy(values.copy())
        is_finite = dense.isfinite().movedim(axis, 0).reshape(batch.size, -1).all(1)
        if is_finite.all():
            continue

        output = main_tensor(caller(caller.inputs(batch)))
        if output is not None and not output.data.isfinite().all():
            row = first_row + int(is_finite.long().argmin())
            raise UserError(f"Row {row} of {name} has an input that is NaN or infinite. Fill it in, or leave it out.")
