"""Running a user's model over their data in evaluation mode, for its loss, its accuracy and the rows of its layers."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ibrun.errors import UserError, explain
from ibrun.estimators.from_arrays import EstimatorChoice
from ibrun.estimators.labels import IGNORED_LABEL, check_no_missing_label, labelled_rows
from ibrun.models.model import MeasuredLayer
from ibrun.models.watching import FEW
from ibrun.recording.calling import find_caller, main_tensor, unwrapped
from ibrun.recording.data import DataSplit, Minibatch, hash_inputs, hash_prefixes
from ibrun.recording.layers import LayerChoice, LayerReader, differ
from ibrun.recording.pooling import Padding, named_mask
from ibrun.recording.targets import (
    commonest_classes,
    find_classes,
    find_head,
    find_position_labels,
    joined_labels,
    labels_of,
)
from ibrun.recording.undisturbed import undisturbed
from ibrun.seeding import stream

_WIDEST_OUTPUT = 8192  # A wider output with positions is taken for a language model's logits, too large to pool.


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The keyword arguments of ``ibrun.measure``, which explains them. ``Recorder`` and ``activations`` share them."""

    batch_size: int | None = None
    layers: LayerChoice = None
    pool: bool | str | Callable[..., Tensor] = True
    mask: Callable[[Any], Any] | None = None
    head: bool | None = None
    loss: Callable[[Any, Any], Tensor] | None = None
    classes: int | None = None
    max_positions: int = 20_000
    estimator: EstimatorChoice = "auto"
    estimator_keys: dict[str, Any]

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any]) -> Self:
        """Sort a call's keywords. Any that is not a field is a key of the estimator."""
        own = {each.name: keywords[each.name] for each in fields(cls)[:-1] if each.name in keywords}
        return cls(**own, estimator_keys={name: value for name, value in keywords.items() if name not in own})

    def __post_init__(self) -> None:
        for name, least in (("batch_size", 1), ("classes", 2), ("max_positions", 1)):
            value = getattr(self, name)
            is_default = value is getattr(Arguments, name)
            if not is_default and not (isinstance(value, Integral) and int(value) >= least):
                raise UserError(f"{name} takes whole numbers from {least} on, not {value!r}.")

        for name, example in (("loss", "nn.MSELoss()"), ("mask", "lambda tokens: tokens != 0")):
            value = getattr(self, name)
            if value is not None and (not callable(value) or isinstance(value, type)):
                raise UserError(f"{name} must be a function, such as {name}={example}.")

        if not callable(self.pool) and self.pool not in (True, False, "mean", "first", "last"):
            raise UserError(f'pool takes "mean", "first", "last", a function, or False, not {self.pool!r}.')
        if not isinstance(self.head, bool | None):
            raise UserError("head takes True or False.")


class Notes(dict[str, bool]):
    """Remarks that are stored with the results, such as why a value is NaN. Each maps to whether a warning is due."""

    def add(self, text: str, *, warn: bool = True) -> None:
        """Keep a remark, unless it is known already."""
        self.setdefault(text, warn)

    def show_warnings(self) -> None:
        """Show the warnings that are due. The user's line is blamed, so only a public function may call this."""
        for text, is_due in self.items():
            if is_due:
                self[text] = False
                warnings.warn(text, stacklevel=3)


class RowSample:
    """Keeps up to ``size`` rows in their order. Of more, it keeps a uniform sample by reservoir sampling (Vitter 1985).

    The sample is the same at every record. It takes 4 bytes for each row and unit, which are allocated at the start:
    many small tensors, each made between large ones, would fragment the heap until it took many times as much.
    """

    def __init__(self, layers: list[MeasuredLayer], size: int) -> None:
        self._blocks = [np.empty((layer.units, size), np.float32) for layer in layers]
        self._columns: dict[str, NDArray[Any]] = {}
        self._size = size
        self._offered = 0
        self._generator = stream(0, "row sample")

    def add(self, layers: list[Tensor], **columns: NDArray[Any]) -> None:
        """Offer rows: each layer's values (row, unit), and anything else that is known of each row, by name."""
        numbers = self._offered + np.arange(len(layers[0]))
        self._offered += len(numbers)

        # Once the sample is full, the n-th row replaces a random one with probability size / n.
        slots = np.where(numbers < self._size, numbers, self._generator.integers(numbers + 1))
        rows = np.flatnonzero(slots < self._size)[::-1]
        slots, latest = np.unique(slots[rows], return_index=True)
        rows = rows[latest]

        for block, values in zip(self._blocks, layers, strict=True):
            block[:, slots] = values[torch.as_tensor(rows, device=values.device)].cpu().float().numpy().T
        for name, column in columns.items():
            if name not in self._columns:
                self._columns[name] = np.zeros((self._size, *column.shape[1:]), column.dtype)
            self._columns[name][slots] = column[rows]

    def values(self, layer: int) -> NDArray[np.float32]:
        """Return the kept rows of the layer with this number, as (unit, row)."""
        return np.ascontiguousarray(self._blocks[layer][:, : self._offered])

    def column(self, name: str) -> NDArray[Any]:
        """Return what ``add`` was told of the kept rows under this name."""
        return self._columns[name][: self._offered]


class Evaluator:
    """Works out a model's layers, classes and head from trial runs and one pass over the data, and then evaluates it.

    Args:
        model: The user's model.
        splits: The data under the names "train", "test" or both.
        measured: The names of the splits whose rows are kept for the estimator.
        arguments: The user's choices.
        preactivations: Whether an activation that is not monotonic is replaced by its input.
    """

    def __init__(
        self,
        model: nn.Module,
        splits: dict[str, DataSplit],
        measured: list[str],
        arguments: Arguments,
        preactivations: bool = False,
    ) -> None:
        self.model = unwrapped(model)
        self.splits = splits
        self.measured = measured
        self.arguments = arguments

        # The pass over the data fills these in. None of them grows with the length of the sequences.
        self.row_hashes: dict[str, NDArray[np.int64]] = {}  # (example,) for each split
        self.prefix_hashes: list[NDArray[np.uint64]] = []  # (example, prefix length) for each measured batch of tokens
        self.measured_rows = 0  # This counts labelled examples or positions, and padding that only the model finds.
        self.checksum = hashlib.sha256()
        self._position_counts: Counter[int] = Counter()

        with self.evaluating():
            first = splits[measured[0]]
            self.caller = find_caller(self.model, first.trial_batch(FEW))
            reader = LayerReader(self.caller, first, arguments.layers, arguments.pool, arguments.mask, preactivations)
            self.reader = reader
            self.positions = find_position_labels(reader, first)
            labels = joined_labels([self._scan(name) for name in splits])
        self.notes = Notes(dict.fromkeys(reader.notes, True))

        outputs = reader.output.units if reader.output else 0
        is_vocabulary = outputs > _WIDEST_OUTPUT and reader.output_has_positions
        self.classes = None
        if self.positions is not None:
            self.classes = commonest_classes(self._position_counts, arguments.classes)
        elif labels is not None and is_vocabulary and labels.dtype.kind in "iu":
            self.classes = commonest_classes(Counter(labels[labelled_rows(labels)].tolist()), arguments.classes)
        elif labels is not None:
            self.classes = find_classes(labels, arguments.classes, outputs)

        self.head = find_head(reader, self.classes, arguments.head, has_loss=arguments.loss is not None)
        self.has_loss = self.head is not None or arguments.loss is not None
        if self.head is None and is_vocabulary and len(reader.layers) > 1:
            self.notes.add("The output is left out, since it has too many units.")
            reader.keep_only(reader.layers[:-1])

        self.layers = [MeasuredLayer(layer.name, layer.units, layer.activation) for layer in reader.layers]
        if self.head is not None:
            self.layers[-1] = self.head.as_layer()
        self._try_splits()

    def size(self, split: str) -> int:
        """Count the examples of a split."""
        return len(self.row_hashes[split])

    def undisturbed(self) -> AbstractContextManager[None]:
        """Leave no trace of a block in the model or the random state."""
        return undisturbed(self.model, [owner for split in self.splits.values() for owner in split.owners])

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run a block in evaluation mode, without autograd."""
        with self.undisturbed(), torch.no_grad():
            self.model.eval()
            yield

    def evaluate(self, split: str, sample: RowSample, tick: Callable[[int], object]) -> tuple[float, float]:
        """Return a split's loss and accuracy. If the split is measured, offer its rows to the sample.

        The sample gets three columns: each row's "targets" as p(y|x), the number of its "example" among those of all
        splits, and its "position" in that example. ``tick`` is told the number of examples in each finished batch.
        """
        if split not in self.measured and not self.has_loss:
            return np.nan, np.nan

        offset = self.size("train") if split == "test" and "train" in self.splits else 0
        done = 0
        totals = np.zeros(3)
        for batch in self.splits[split].batches():
            done += batch.size
            if done > self.size(split):
                break
            totals += self._evaluate_batch(
                batch, offset + done - batch.size, sample if split in self.measured else None
            )
            tick(batch.size)

        if done != self.size(split):
            raise UserError(
                f"The {split} data had {self.size(split):,} examples, and now has more or fewer. "
                "Give a Dataset that yields the same examples each time."
            )
        rows, total_loss, correct = totals
        if not rows:
            raise UserError(f"All labels of the {split} data are {IGNORED_LABEL} or padding, so nothing is measured.")
        return total_loss / rows, correct / rows

    def loss(self, batch: Minibatch) -> Tensor:
        """Run the model on a batch, and return its mean loss: the user's, or else the head's cross-entropy."""
        output, padding = self.reader.run(batch)
        if self.head is not None and self.arguments.loss is None:
            return self.head.loss(output, self._labels(batch, padding))
        return self._users_loss(output, batch)

    def stochastic_layers(self) -> NDArray[np.bool_]:
        """Say for each layer whether two runs on the same examples differ, even in evaluation mode."""
        batch = self.splits[self.measured[0]].trial_batch(FEW)

        def last_rows() -> list[Tensor]:
            *_, layers = self.reader.read(batch, self.reader.layers)
            return [rows[-FEW:].clone() for rows in layers]

        return np.array(list(map(differ, last_rows(), last_rows(), strict=True)))

    def _evaluate_batch(self, batch: Minibatch, first_example: int, sample: RowSample | None) -> tuple[float, ...]:
        """Return the number of a batch's labelled rows, their summed loss, and how many are predicted correctly."""
        if sample is None:
            output, padding = self.reader.run(batch)
            layers: list[Tensor] = []
        else:  # A head computes its own rows, since its logits may be too large to copy.
            output, padding, layers = self.reader.read(batch, self.reader.layers[: -1 if self.head else None])
        labels = self._labels(batch, padding)
        rows = labelled_rows(labels)
        if not len(rows):
            return 0, 0, 0

        for number, values in enumerate(layers):
            if len(values) != len(labels):
                name = self.layers[number].name
                raise UserError(f"{name} has {len(values):,} rows for {len(labels):,} labels. Name other layers.")
            if len(rows) < len(labels):
                layers[number] = values[torch.as_tensor(rows, device=values.device)]

        total_loss = correct = np.nan
        if self.head is not None:
            total_loss, correct, probabilities = self.head.score(output, labels, rows)
            layers.append(probabilities)
        if self.arguments.loss is not None:
            total_loss = len(rows) * float(self._users_loss(output, batch))

        if sample is not None:
            targets = self.classes.probabilities(labels[rows]) if self.classes else np.ones((len(rows), 1), np.float32)
            example, position = np.divmod(rows, len(labels) // batch.size)
            sample.add(layers, targets=targets, example=first_example + example, position=position)
        return len(rows), total_loss, correct

    def _labels(self, batch: Minibatch, padding: Padding) -> NDArray[Any]:
        """Return the label of each of a batch's examples or positions. Without classes, every label is 0."""
        if self.positions is not None:
            return self.positions.labels(batch, self.positions.mask(batch, padding))
        labels = labels_of(batch) if self.classes else np.zeros(batch.size, int)
        assert labels is not None
        return labels

    def _users_loss(self, output: Any, batch: Minibatch) -> Tensor:
        """Return a batch's mean loss by the user's function."""
        assert self.arguments.loss is not None
        loss = self.arguments.loss(output, self.caller.targets(batch))
        if not isinstance(loss, Tensor):
            raise UserError(f"loss(output, targets) returned a {type(loss).__name__}. It must return a tensor.")
        return loss.mean()

    def _scan(self, name: str) -> NDArray[Any] | None:
        """Read a split once, to hash, count and check it. Return its labels, if each example has one."""
        split = self.splits[name]
        hashes: list[NDArray[np.int64]] = []
        batch_labels = []
        rows = 0
        checksum = hashlib.sha256()
        for batch in split.batches():
            self._check_finite(batch, split.name, hashes)
            hashes.append(hash_inputs(batch, named_mask(self.caller.named(batch.inputs))))
            checksum.update(hashes[-1].tobytes())
            if self.positions is None:
                batch_labels.append(labels_of(batch))
                rows += batch.size
                continue

            # The model has not run, so only the masks among its inputs are known.
            inputs = self.caller.inputs(batch)
            mask = self.positions.mask(batch, self.reader.padding(inputs), strict=False)
            tags = self.positions.labels(batch, mask)
            checksum.update(tags.tobytes())
            self._position_counts.update(tags[tags != IGNORED_LABEL].tolist())
            rows += len(labelled_rows(tags))
            tokens = self.positions.tokens(self.caller.named(inputs), batch)
            if tokens is not None and name in self.measured:
                self.prefix_hashes.append(hash_prefixes(tokens.numpy(force=True), mask.numpy()))

        labels = joined_labels(batch_labels)
        if labels is not None:
            check_no_missing_label(labels, split.name)
            checksum.update(repr(labels.tolist()).encode())
            rows = len(labelled_rows(labels))
        if not rows:
            raise UserError(f"All labels of {split.name} are {IGNORED_LABEL} or padding, so nothing can be measured.")

        self.row_hashes[name] = np.concatenate(hashes)
        self.measured_rows += rows if name in self.measured else 0
        self.checksum.update(checksum.hexdigest().encode())
        return labels

    def _check_finite(self, batch: Minibatch, name: str, earlier_batches: list[NDArray[np.int64]]) -> None:
        """Refuse an input of NaN or infinity if it reaches the output. An additive attention mask does not."""
        for values in batch.inputs_by_example():
            if isinstance(values, np.ndarray) and values.dtype.kind != "f":
                continue
            is_finite = values.isfinite() if isinstance(values, Tensor) else np.isfinite(values)
            finite_rows = is_finite.reshape(batch.size, -1).all(1).tolist()
            output = None if all(finite_rows) else main_tensor(self.caller(self.caller.inputs(batch)))
            if output is not None and not output.data.isfinite().all():
                row = sum(map(len, earlier_batches)) + finite_rows.index(False)
                raise UserError(
                    f"Row {row} of {name} has an input that is NaN or infinite. Fill it in, or leave it out."
                )

    def _try_splits(self) -> None:
        """Run the model and the user's loss on a little of each split, so that a mistake shows before any training."""
        with self.evaluating():
            for split in self.splits.values():
                batch = split.trial_batch(FEW)
                output = self.caller.trial(batch)
                try:
                    if self.arguments.loss is not None:
                        self._users_loss(output, batch)
                except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
                    raise UserError(
                        f"loss(output, targets) fails ({explain(error)}). It is given what the model returns, "
                        "and the targets as the data holds them."
                    ) from error
