"""Where data comes from: the base class of the options of the `dataset` group."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ibrun.datasets.arrays import dataset_from_arrays, with_test_split
from ibrun.datasets.dataset import Dataset, checked_dataset
from ibrun.datasets.labels import MAX_CLASSES
from ibrun.datasets.split import input_groups
from ibrun.errors import UserError
from ibrun.options.option import Option, Wrapper, describe_call
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming, is_shipped
from ibrun.seeding import stream

# Spoiling a dataset's labels on purpose. Training and test rows are treated alike, so they keep one distribution.


def shuffle_labels(data: Dataset, seed: int) -> Dataset:
    """Permute the targets, within the training pool and within the fixed test split.

    Copies of an input all take the new label of the first. They can then be memorised as before, so the control
    fails whenever a measurement mistakes memory for information.
    """
    # The tag keeps this stream apart from those that draw each network's sample from the same seed.
    generator = stream([seed, *b"labels"])
    pool_order = generator.permutation(data.n_train)
    test_order = data.n_train + generator.permutation(data.n_test)
    order = np.concatenate([pool_order, test_order])

    _, first_rows, groups = np.unique(input_groups(data.row_hashes), return_index=True, return_inverse=True)
    return replace(data, targets=data.targets[order[first_rows[groups]]])


def add_label_noise(data: Dataset, share: float, seed: int) -> Dataset:
    """Give this share of the training pool, and of the fixed test split, one of the other classes at random.

    With one seed, a larger share changes the same rows in the same way, and more. A soft label's probabilities move
    round the classes together.

    Example:
        ``add_label_noise(data, 0.1, seed=0)`` changes 410 of 4,096 labels.
    """
    generator = stream([seed, *b"label noise"])
    classes = len(data.classes)
    targets = data.targets.copy()

    for part in (targets[: data.n_train], targets[data.n_train :]):
        order = generator.permutation(len(part))
        shifts = generator.integers(1, classes, size=len(part))
        rows = order[: round(share * len(part))]
        old_columns = (np.arange(classes) - shifts[rows, None]) % classes
        part[rows] = np.take_along_axis(part[rows], old_columns, axis=1)
    return replace(data, targets=targets)


FileVersion = tuple[object, ...] | None  # None for a file that does not exist


@dataclass(frozen=True, kw_only=True)
class DataSource(Option):
    """A choice of data. A subclass adds its keys as fields, and defines `read`."""

    group: ClassVar[str] = "dataset"

    shuffle_labels: bool = setting(False, "the control: permute the labels, so that they say nothing about the inputs")
    label_noise: float = setting(0.0, "the share of the rows, test rows too, given a wrong class", between=(0.0, 1.0))

    @abstractmethod
    def read(self) -> Dataset:
        """Make the data, with its true labels."""

    def files(self) -> list[Path]:
        """List the files that `read` reads. The data is read again when one of them changes."""
        return []

    def title(self) -> str:
        """Name the data, for the line under a figure."""
        common = {key.name for key in fields(DataSource)}
        keys = {key.name: getattr(self, key.name) for key in fields(self) if key.name not in common}
        return self.name or describe_call(type(self).__name__, keys)

    def caption(self) -> str:
        text = self.title()
        if self.shuffle_labels:
            text += " with shuffled labels"
        if self.label_noise:
            text += f" · {100 * self.label_noise:g}% label noise"
        return text

    @classmethod
    def wrapper(cls) -> type[Wrapper]:

        return OwnData

    def load(self, seed: int) -> Dataset:
        """Return the data, with its labels shuffled or made noisy if that was asked for.

        A process keeps the last data it loaded, so calls share their arrays: do not write to them.

        Args:
            seed: Decides the draws of `shuffle_labels` and `label_noise`, and nothing else.
        """
        try:
            loaded = _load_once(replace(self, shuffle_labels=False, label_noise=0.0))
        except OSError as error:
            where = error.filename or self.title()
            cause = error.strerror or error
            raise UserError(f"Cannot use {where}: {cause}. Check its path and permissions.") from error

        corruption = (self.shuffle_labels, self.label_noise, seed)
        if corruption not in loaded.corrupted:
            data = shuffle_labels(loaded.data, seed) if self.shuffle_labels else loaded.data
            if self.label_noise:
                data = add_label_noise(data, self.label_noise, seed)
            loaded.corrupted = {corruption: data}
        return loaded.corrupted[corruption]


@dataclass
class _Loaded:
    """Data that has been read, what it was read from, and its latest version with other labels."""

    source: DataSource
    versions: list[FileVersion]
    data: Dataset
    corrupted: dict[tuple[bool, float, int], Dataset] = field(default_factory=dict)  # at most one entry


_last: list[_Loaded] = []  # at most one entry, so that the jobs of a sweep read their data once


def _load_once(source: DataSource) -> _Loaded:
    """Read the data, unless the last call had an equal source and its files are unchanged.

    Edited code is imported anew. Its functions and classes are then new objects, which makes the source unequal.
    """
    versions = [_file_version(file) for file in source.files()]
    if _last and _last[0].source == source and _last[0].versions == versions:
        return _last[0]

    _last.clear()  # free the old data before reading the new
    data = _read(source)
    if None in versions:  # reading has downloaded the files
        versions = [_file_version(file) for file in source.files()]
    _last.append(_Loaded(source, versions, data))
    return _last[0]


def _read(source: DataSource) -> Dataset:
    """Read the data, and check it if a user's subclass made it."""
    target = f"{type(source).__module__}.{type(source).__name__}"
    if is_shipped(target):
        return source.read()

    with blaming(target):
        data = source.read()
    return checked_dataset(data, target)


def _file_version(file: Path) -> FileVersion:
    """Return a value that changes when the file is rewritten or replaced."""
    if not file.exists():
        return None
    status = file.stat()
    return file.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


# Data from a user's own function.


@dataclass(frozen=True, kw_only=True)
class OwnData(DataSource, Wrapper):
    """A function that takes the keys of its YAML file, and returns the same data every time.

    It returns `(inputs, labels)` or `(x, y, x_test, y_test)`, which are treated as the arrays of an .npz file are, or
    a `Dataset`, which is used as it is.
    """

    # A function may have an argument of this name, of any type. The key is then the function's.
    classes: Any = setting(None, "cut a numeric label into so many equally filled classes")
    keep_ids: bool = setting(False, "use even those features that look like row numbers or ids")

    def title(self) -> str:
        return Wrapper.caption(self)

    def read(self) -> Dataset:
        classes = self._classes_to_cut()
        with blaming(self.target):
            returned = self.bound()()

        if isinstance(returned, Dataset):
            if classes is not None:
                raise UserError(f"dataset.classes cannot cut the finished Dataset of {self.target}. Remove it.")
            return checked_dataset(returned, self.target)

        if not isinstance(returned, tuple | list) or len(returned) not in (2, 4):
            raise UserError(
                f"{self.target} returned a {type(returned).__name__} that is not data. "
                "Return (inputs, labels), (x, y, x_test, y_test) or a Dataset."
            )
        if len(returned) == 2:
            return dataset_from_arrays(returned[0], returned[1], self.target, classes=classes, keep_ids=self.keep_ids)

        x, y, x_test, y_test = returned
        joined = with_test_split(x, y, x_test, y_test, self.target)
        return dataset_from_arrays(
            joined.inputs, joined.labels, self.target, n_test=joined.n_test, classes=classes, keep_ids=self.keep_ids
        )

    def _classes_to_cut(self) -> int | None:
        """Return the number of classes into which ibrun is to cut the labels, if any."""
        if self.classes is None or "classes" in self.keywords:
            return None
        if not isinstance(self.classes, int) or not 2 <= self.classes <= MAX_CLASSES:
            raise UserError(f"dataset.classes takes whole numbers from 2 to {MAX_CLASSES:,}, not {self.classes}.")
        return self.classes
