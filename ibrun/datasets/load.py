"""From settings to a `Dataset`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ibrun.config.dataset import DatasetConfig, DatasetName, check_dataset
from ibrun.datasets import mnist, twelve_bit
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.files import locate_file, read_file
from ibrun.errors import UserError

_last: dict[str, Dataset] = {}  # at most one entry, so that the jobs of a sweep read their data once


@dataclass(frozen=True)
class _Source:
    """The files that a dataset depends on, and the function that makes it."""

    files: Sequence[Path]
    read: Callable[[], Dataset]


def load_dataset(config: DatasetConfig, seed: int) -> Dataset:
    """Return the data that the settings describe.

    A process keeps the last data it loaded, and reads a file again only if it has changed. Calls therefore share their
    arrays: do not write to them.

    Args:
        config: The settings of the `dataset` group.
        seed: Decides the permutation of `shuffle_labels`, and nothing else.

    Example:
        data = load_dataset(config.dataset, config.seed)
        rows, features = data.inputs.shape
    """
    check_dataset(config)
    try:
        data = _read_once(config)
    except OSError as error:
        where = error.filename or config.path or config.root or config.name
        raise UserError(f"Cannot use {where}: {error.strerror or error}. Check its path and permissions.") from error

    if config.shuffle_labels:
        return shuffle_labels(data, seed)
    return data


def shuffle_labels(data: Dataset, seed: int) -> Dataset:
    """Permute the targets, within the training pool and within the fixed test split."""
    # The tag keeps this stream apart from those that draw each network's sample from the same seed.
    generator = np.random.default_rng([seed, *b"labels"])
    pool_order = generator.permutation(data.pool)
    test_order = data.pool + generator.permutation(data.held_out)
    return replace(data, targets=data.targets[np.concatenate([pool_order, test_order])])


def _read_once(config: DatasetConfig) -> Dataset:
    """Read the data with its true labels, unless the last call read the same."""
    source = _find_source(config)
    versions = [_file_version(file) for file in source.files]
    key = repr((replace(config, shuffle_labels=False), versions))

    if key not in _last:
        _last.clear()  # free the old data before reading the new
        _last[key] = source.read()
    return _last[key]


def _find_source(config: DatasetConfig) -> _Source:
    """Find the dataset's files, downloading them if need be."""
    match config.name:
        case DatasetName.symmetric_12bit:
            return _Source(files=[], read=twelve_bit.symmetric)
        case DatasetName.symmetric_12bit_soft:
            return _Source(files=[], read=lambda: twelve_bit.symmetric_soft(config.gain or 0))
        case DatasetName.committee_12bit:
            return _Source(files=[], read=twelve_bit.committee)
        case DatasetName.mnist | DatasetName.fashion_mnist:
            collection = mnist.COLLECTIONS[config.name]
            files = mnist.locate(collection, config.root, config.mirrors)
            return _Source(files=files, read=lambda: mnist.read_mnist(collection, files))
        case DatasetName.file:
            path = locate_file(config.path or "")
            return _Source(files=[path], read=lambda: read_file(path, config))
    raise UserError(f"There is no dataset {config.name!r}. Choose from {', '.join(DatasetName)}.")


def _file_version(file: Path) -> tuple[object, ...]:
    """Return a value that changes when the file is rewritten or replaced."""
    status = file.stat()
    return file.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
