"""`DataSource`, the base class of the `dataset` group: loading, caching and corrupting the labels."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ibrun.datasets.arrays import dataset_from_arrays, join_splits
from ibrun.datasets.dataset import Dataset, checked_dataset
from ibrun.datasets.labels import MAX_CLASSES
from ibrun.datasets.split import input_groups
from ibrun.errors import UserError
from ibrun.options.option import Option, Wrapper, describe_call
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming, is_shipped
from ibrun.seeding import stream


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
            versions = tuple(_file_version(file) for file in self.files())
            data = _read(_CacheKey(replace(self, shuffle_labels=False, label_noise=0.0), versions))
        except OSError as error:
            where = error.filename or self.title()
            raise UserError(
                f"Cannot use {where}: {error.strerror or error}. Check its path and permissions."
            ) from error
        return _corrupt_labels(data, self.shuffle_labels, self.label_noise, seed)


@dataclass(frozen=True, kw_only=True)
class OwnData(DataSource, Wrapper):
    """A user's function that takes the keys of its YAML file, and returns the same data every time.

    The function returns `(inputs, labels)` or `(x, y, x_test, y_test)`, which go to `dataset_from_arrays`, or a
    `Dataset`, which is checked and used without scaling. If the function has an argument called `classes`, the key of
    that name goes to the function and cuts no label.
    """

    classes: Any = setting(None, "cut a numeric label into so many equally filled classes")
    keep_ids: bool = setting(False, "use even those features that look like row numbers or ids")

    def title(self) -> str:
        return Wrapper.caption(self)

    def read(self) -> Dataset:
        classes = None if "classes" in self.keywords else self.classes
        if classes is not None and not (isinstance(classes, int) and 2 <= classes <= MAX_CLASSES):
            raise UserError(f"dataset.classes takes whole numbers from 2 to {MAX_CLASSES:,}, not {classes}.")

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
        x, y, n_test = join_splits(returned, self.target)
        return dataset_from_arrays(x, y, self.target, n_test=n_test, classes=classes, keep_ids=self.keep_ids)


@dataclass(frozen=True)
class _CacheKey:
    """What the data depends on. Edited code is imported anew, which gives it new classes and so an unequal source."""

    source: DataSource = field(hash=False)  # A user's keys may hold lists, which can be compared but not hashed.
    file_versions: tuple[object, ...]


def _file_version(file: Path) -> object:
    """Return a value that changes when the file is created, rewritten or replaced."""
    if not file.exists():
        return None
    status = file.stat()
    return file.absolute(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=1)
def _read(key: _CacheKey) -> Dataset:
    """Read the data, once for all the jobs of a sweep. Data from a user's subclass is checked."""
    target = f"{type(key.source).__module__}.{type(key.source).__name__}"
    if is_shipped(target):
        return key.source.read()

    with blaming(target):
        return checked_dataset(key.source.read(), target)


@lru_cache(maxsize=1)
def _corrupt_labels(data: Dataset, shuffle: bool, noise: float, seed: int) -> Dataset:
    """Shuffle the labels and add label noise, as asked. The cache saves hashing the rows again for each job."""
    if shuffle:
        data = shuffle_labels(data, seed)
    return add_label_noise(data, noise, seed) if noise else data


def shuffle_labels(data: Dataset, seed: int) -> Dataset:
    """Permute the targets within the training rows, and within the fixed test split.

    Duplicate inputs all take the new label of the first of them. They can then be memorised as before, so this control
    exposes any measurement that mistakes memorisation for information.
    """
    # The tag keeps this random stream apart from those that draw each network's sample from the same seed.
    generator = stream([seed, *b"labels"])
    train_order = generator.permutation(data.n_train)
    test_order = data.n_train + generator.permutation(data.n_test)
    order = np.concatenate([train_order, test_order])

    _, first_rows, groups = np.unique(input_groups(data.row_hashes), return_index=True, return_inverse=True)
    return replace(data, targets=data.targets[order[first_rows[groups]]])


def add_label_noise(data: Dataset, share: float, seed: int) -> Dataset:
    """Add symmetric label noise: give exactly this share of the rows one of the other classes, chosen uniformly.

    A fixed test split gets the same share. The generalisation gap then compares two samples of one distribution, as the
    bounds require, and I(T;Y) is about the labels that training sees. Each row keeps one label, so a layer that tells
    all rows apart still has I(T;Y) = H(Y). With a share p and K classes, a network with accuracy a on the true labels
    has an expected test accuracy of a·(1 − p) + (1 − a)·p/(K − 1).

    With one seed, a larger share changes the same rows in the same way, and further rows too. The probabilities of a
    soft label are shifted cyclically over the classes.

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
