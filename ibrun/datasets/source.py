"""Where data comes from: the base class of the options of the `dataset` group."""

from abc import abstractmethod
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import ClassVar

from ibrun.datasets.checks import checked_dataset
from ibrun.datasets.corruption import add_label_noise, shuffle_labels
from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.options.option import Option, Wrapper, describe_call
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming, is_shipped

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
        from ibrun.datasets.own_data import OwnData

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
