"""A user's tensors, Dataset or DataLoader, as batches that can be read again and again, and their row hashes.

The data takes one of three forms:

- ``(inputs, labels)`` holds tensors or arrays. The inputs may be a tuple or dict of them, and may be sequence first.
- In a Dataset or DataLoader of tuples, the last item is the target and the others are the inputs.
- In a dict, or a Dataset or DataLoader of dicts, the target has one of the names in ``TARGET_KEYS``.

A DataLoader lends its sampler, its collation and its settings for workers. An IterableDataset must end, and must yield
the same examples each time. Random augmentation draws the same numbers at every record.
"""

import hashlib
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from ibrun.errors import UserError, explain
from ibrun.recording.undisturbed import fixed_randomness, same_attributes
from ibrun.seeding import stream

TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_EMPTY = "{} yields no examples. It must yield the same ones each time that it is read."

# Sequences are compared by their prefixes of these lengths, each about a quarter longer than the last.
_PREFIX_LENGTHS = np.geomspace(4, 4096, 32).round().astype(int)
_COMMON_SHARE = 0.1  # A prefix that more of the sequences share is a template, such as a system prompt.


class Minibatch(NamedTuple):
    """Some examples. The inputs are a tensor, or a tuple or dict of them. Without labels, the targets are None."""

    inputs: Any
    targets: Any
    size: int

    def take(self, rows: Sequence[int]) -> Minibatch:
        """Copy some rows. A tensor without an axis of examples is the same for all of them."""
        indices = np.asarray(rows)

        def take(values: Any) -> Any:
            axis = _example_axis(values, self.size)
            if axis is None:
                return values
            return values[indices] if axis == 0 else values[:, indices]

        return Minibatch(map_tensors(take, self.inputs), map_tensors(take, self.targets), len(rows))

    def inputs_by_example(self) -> Iterator[Any]:
        """Yield each input that has an axis of examples, as a dense tensor or an array with that axis first."""
        for values in tensors_in(self.inputs):
            axis = _example_axis(values, self.size)
            if axis is not None and values.dtype != object:
                yield (values.detach().to_dense() if isinstance(values, Tensor) else values).swapaxes(0, axis)


def map_tensors(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each tensor or array in nested tuples, lists and dicts."""
    if isinstance(value, Tensor | np.ndarray):
        return function(value)
    if isinstance(value, PackedSequence):  # Its other fields are indices, which stay as they are.
        return value._replace(data=function(value.data))
    if isinstance(value, Mapping):
        return {key: map_tensors(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [map_tensors(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def tensors_in(value: Any) -> list[Any]:
    """List the tensors and arrays in nested tuples, lists and dicts."""
    found: list[Any] = []
    map_tensors(found.append, value)
    return found


def _example_axis(values: Any, examples: int) -> int | None:
    """Say which of the first two axes runs over so many examples. It is the second in a sequence-first tensor."""
    return next((axis for axis, length in enumerate(values.shape[:2]) if length == examples), None)


def _inputs_and_targets(batch: Any) -> tuple[Any, Any]:
    """Separate a batch's inputs from its targets, which come last in a tuple and have a usual name in a dict."""
    if isinstance(batch, Mapping):
        target_key = next((key for key in TARGET_KEYS if key in batch), None)
        return {key: value for key, value in batch.items() if key != target_key}, batch.get(target_key)
    if not isinstance(batch, list | tuple):
        return batch, None
    if len(batch) > 2:
        return tuple(batch[:-1]), batch[-1]
    return batch[0], batch[1] if len(batch) == 2 else None


def _counted(name: str, inputs: Any, targets: Any) -> Minibatch:
    """Make a batch whose size is the length of its targets, or else of its inputs."""
    tensors = [each for each in tensors_in([targets, inputs]) if each.ndim]
    if not tensors:
        raise UserError(f"{name} holds no tensors. Turn its examples into numbers first, as a tokenizer does.")
    return Minibatch(inputs, targets, len(tensors[0]))


def _as_arrays(value: Any) -> Any:
    """Turn lists of numbers and pandas objects into arrays, also inside a tuple or dict."""
    if value is None or isinstance(value, Tensor | np.ndarray | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {key: _as_arrays(item) for key, item in value.items()}
    if isinstance(value, list | tuple) and all(getattr(item, "ndim", 0) for item in value) and value:
        return tuple(value)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise UserError("The examples differ in length. Pad them, or give a DataLoader with a collate_fn.") from error


class DataSplit(ABC):
    """The training or the test data."""

    name: str  # Messages call the data by the name of the user's argument.
    batch_size: int
    owners: Sequence[Any] = ()  # These objects of the user's may hold a random generator.
    steps: int | None = None  # A DataLoader tells the number of steps in the user's epoch.
    _in_memory: Minibatch  # This holds all the examples of tensors, or the first batch of an iterable dataset.

    @abstractmethod
    def batches(self, epoch: int | None = None) -> Iterator[Minibatch]:
        """Yield every example once, in order. With ``epoch``, yield the shuffled batches of that epoch of training."""

    def trial_batch(self, size: int) -> Minibatch:
        """Return a batch that repeats the first example."""
        return self._in_memory.take([0] * size)

    def _batch_indices(self, rows: Sequence[Any], epoch: int | None) -> list[list[Any]]:
        """Cut rows into batches. Many models fail on a batch of one example, which is joined to the batch before."""
        size = max(self.batch_size, 2) if epoch is None else self.batch_size
        if epoch is not None:
            rows = [rows[position] for position in stream(0, "probe", epoch).permutation(len(rows)).tolist()]

        batches = [list(rows[start : start + size]) for start in range(0, len(rows), size)]
        if size > 1 and len(batches) > 1 and len(batches[-1]) == 1:
            batches[-2:] = [batches[-2] + batches[-1]]
        return batches


def as_split(name: str, data: Any, batch_size: int | None, default: int | None = None) -> DataSplit:
    """Wrap what a user gave as the argument ``name``. Its batch size is the given one, its own, or the default."""
    data = getattr(data, "_dataloader", data)  # Lightning Fabric wraps a DataLoader.
    if not isinstance(data, DataLoader):
        if isinstance(data, Iterator) and not isinstance(data, IterableDataset):
            raise UserError(
                f"{name} is an iterator, which can be read only once. Give the DataLoader or Dataset itself."
            )
        batch_size = batch_size or default
        if batch_size is None:
            raise UserError(f"{name} is no DataLoader, so give the batch_size with which you train.")
        if isinstance(data, tuple | Tensor | np.ndarray | Mapping) or (isinstance(data, list) and len(data) == 2):
            return _TensorSplit(name, data, batch_size)
        if isinstance(data, str) or not (hasattr(data, "__getitem__") or hasattr(data, "__getitems__")):
            raise UserError(f"{name} must be (inputs, labels), a Dataset or a DataLoader, not a {type(data).__name__}.")
        data = DataLoader(data, batch_size)

    if isinstance(data.dataset, IterableDataset) or data.batch_sampler is None:
        return _IterableSplit(name, data, batch_size)
    return _MapStyleSplit(name, data, batch_size)


class _TensorSplit(DataSplit):
    """Tensors or arrays that hold all the examples."""

    def __init__(self, name: str, data: Any, batch_size: int) -> None:
        self.name = name
        self.batch_size = batch_size

        # In an array of strings, NumPy would turn a missing label into the word "nan".
        inputs, targets = _inputs_and_targets(data)
        has_words = isinstance(targets, list | tuple) and any(isinstance(each, str) for each in targets)
        self._in_memory = _counted(
            name, _as_arrays(inputs), np.array(targets, object) if has_words else _as_arrays(targets)
        )

        tensors = [each for each in tensors_in(self._in_memory.inputs) if each.ndim]
        if not self._in_memory.size or all(_example_axis(each, self._in_memory.size) is None for each in tensors):
            found = len(tensors[0]) if tensors else 0
            raise UserError(
                f"{name} has {found} inputs and {self._in_memory.size} labels. Give one label for each input."
            )

    def batches(self, epoch: int | None = None) -> Iterator[Minibatch]:
        return map(self._in_memory.take, self._batch_indices(range(self._in_memory.size), epoch))


class _LoaderSplit(DataSplit):
    """The examples of a user's DataLoader. A second loader reads them, since the user may be halfway through theirs."""

    def __init__(self, name: str, loader: DataLoader[Any]) -> None:
        self.name = name
        self._loader = loader
        self._samplers = [loader.sampler, loader.batch_sampler, getattr(loader.batch_sampler, "sampler", None)]
        self.owners = [loader, *self._samplers, loader.dataset, getattr(loader.dataset, "dataset", None)]

    def _loader_like(self, **changes: Any) -> DataLoader[Any]:
        """Make a DataLoader with the same data, collation and workers."""
        names = ("collate_fn", "num_workers", "worker_init_fn", "multiprocessing_context")
        return DataLoader(self._loader.dataset, **{name: getattr(self._loader, name) for name in names}, **changes)


class _SeededIndices(list[Any]):
    """The indices of one batch, which seed the worker process that reads them.

    A persistent worker is otherwise seeded only once, and its random augmentation would differ from record to record.
    """

    def __init__(self, indices: Sequence[Any], seed: int) -> None:
        super().__init__(indices)
        self.seed = seed

    def __iter__(self) -> Iterator[Any]:
        if get_worker_info() is not None:
            torch.default_generator.manual_seed(self.seed)
            np.random.seed(self.seed)  # noqa: NPY002
            random.seed(self.seed)
        return super().__iter__()


class _MapStyleSplit(_LoaderSplit):
    """A DataLoader that picks its examples by index. Only the examples that its sampler picks are used."""

    def __init__(self, name: str, loader: DataLoader[Any], batch_size: int | None) -> None:
        super().__init__(name, loader)
        try:
            self.steps = len(loader) if batch_size is None else None
        except TypeError as error:
            raise UserError(f"The sampler of {name} has no length. Give a DataLoader that comes to an end.") from error

        # A user's own batch sampler keeps its batches, which may be sorted by length to fit in memory.
        with fixed_randomness(self.owners), same_attributes(self._samplers):
            own_sampler = None if loader.batch_size else loader.batch_sampler
            self._own_batches = [list(rows) for rows in own_sampler or ()]
            self._drawn = sorted(loader.sampler) if loader.batch_size else list(chain(*self._own_batches))
        if not self._drawn:
            raise UserError(_EMPTY.format(name))
        self.batch_size = batch_size or loader.batch_size or round(len(self._drawn) / len(self._own_batches))

        # One loader makes all passes, so that persistent workers start once. Each pass refills the list of batches.
        # The loader has its own generator, because it would draw from the global one in some passes and not in others.
        self._batches: list[_SeededIndices] = []
        self._reader = self._loader_like(
            batch_sampler=self._batches, persistent_workers=loader.persistent_workers, generator=torch.Generator()
        )

    def batches(self, epoch: int | None = None) -> Iterator[Minibatch]:
        # A row that the sampler draws twice occurs twice in an epoch of training, but is measured once.
        rows = list(dict.fromkeys(self._drawn)) if epoch is None else self._drawn
        chosen = self._own_batches or self._batch_indices(rows, epoch)
        seeds = stream(0, "workers", 0 if epoch is None else 1 + epoch).integers(2**32, size=len(chosen))
        self._batches[:] = map(_SeededIndices, chosen, seeds.tolist(), strict=True)

        loaded = iter(self._reader)
        for indices in chosen:
            with self._explaining(indices):
                batch = next(loaded)
            yield Minibatch(*_inputs_and_targets(batch), len(indices))

    def trial_batch(self, size: int) -> Minibatch:
        dataset: Any = self._loader.dataset
        first = self._drawn[0]
        with self._explaining([first]):
            try:
                examples = [dataset[first]] * size
            except TypeError, NotImplementedError:
                if not hasattr(dataset, "__getitems__"):
                    raise
                examples = dataset.__getitems__([first] * size)
            return Minibatch(*_inputs_and_targets(self._loader.collate_fn(examples)), size)

    @contextmanager
    def _explaining(self, indices: Sequence[Any]) -> Iterator[None]:
        """Name the rows of a batch that cannot be read or collated."""
        try:
            yield
        except (TypeError, ValueError) as error:
            rows = f"row {indices[0]}" if len(indices) == 1 else f"rows {indices[0]} to {indices[-1]}"
            raise UserError(
                f"No batch can be made of {rows} of {self.name} ({explain(error)}). Check for a missing label there."
            ) from error


class _IterableSplit(_LoaderSplit):
    """A DataLoader over an IterableDataset, or over ready-made batches. It chooses the order of the examples."""

    def __init__(self, name: str, loader: DataLoader[Any], batch_size: int | None) -> None:
        super().__init__(name, loader)
        self._collated_size = None if loader.batch_size is None else batch_size or loader.batch_size
        with fixed_randomness(self.owners), same_attributes(self._samplers), torch.inference_mode(False):
            self._in_memory = next(self.batches())
        self.batch_size = self._collated_size or self._in_memory.size

    def batches(self, epoch: int | None = None) -> Iterator[Minibatch]:
        sampler = None if isinstance(self._loader.dataset, IterableDataset) else self._loader.sampler
        batch = None
        with same_attributes(self._samplers):
            for batch in self._loader_like(batch_size=self._collated_size, sampler=sampler):
                yield _counted(self.name, *_inputs_and_targets(batch))
        if batch is None:
            raise UserError(_EMPTY.format(self.name))


def hash_inputs(batch: Minibatch, mask: Tensor | None) -> NDArray[np.int64]:
    """Return the row hashes, which are equal for duplicate inputs. Inputs that cannot be hashed count as distinct.

    The positions where ``mask`` is false are left out, since two batches may pad one sequence to different lengths.
    """
    inputs = list(batch.inputs_by_example())
    if not inputs:
        return np.random.randint(2**63, size=batch.size, dtype=np.int64)  # noqa: NPY002

    digests = [hashlib.sha256() for _ in range(batch.size)]
    for values in inputs:
        if isinstance(values, Tensor):  # NumPy has no bfloat16, so a tensor is converted as bytes.
            values = values.cpu().flatten().contiguous().view(torch.uint8).numpy().reshape(*values.shape, -1)
        if mask is not None and mask.ndim == 2 and mask.shape == values.shape[:2]:
            values = [example[is_real] for example, is_real in zip(values, mask.numpy(force=True), strict=True)]
        for digest, example in zip(digests, values, strict=True):
            digest.update(example.tobytes())
    return np.frombuffer(b"".join(digest.digest()[:8] for digest in digests), np.int64)


def hash_prefixes(tokens: NDArray[np.integer], mask: NDArray[np.bool_]) -> NDArray[np.uint64]:
    """Hash the prefixes of tokens (example, position) without their padding, and return (example, prefix length)."""
    padding_last = np.argsort(~mask, axis=1, kind="stable")
    codes = np.take_along_axis((tokens.astype(np.uint64) + 1) * mask, padding_last, axis=1)
    factors = stream(0, "prefix hashes").integers(2**64, size=tokens.shape[1], dtype=np.uint64)
    return (codes * factors).cumsum(axis=1, dtype=np.uint64)[:, np.minimum(_PREFIX_LENGTHS, tokens.shape[1]) - 1]


def group_by_prefix(groups: NDArray[np.intp], prefix_hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Put sequences with a common prefix into one group, such as one passage followed by different questions.

    Their first positions are duplicate inputs, whose labels a probe could look up if they lay in different folds. A
    sequence joins those that share its shortest prefix that is no template. If all its prefixes are templates, it keeps
    its group in ``groups``. Windows of a text that overlap in any other way are not recognised.
    """
    keys = groups.astype(np.uint64)
    for hashes in prefix_hashes.T[::-1]:
        _, numbers, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        keys = np.where(counts[numbers] <= _COMMON_SHARE * len(groups), hashes, keys)
    return np.unique(keys, return_inverse=True)[1]
