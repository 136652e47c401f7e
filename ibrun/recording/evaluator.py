"""Running a user's model over their data, for its loss, its accuracy and the rows of its layers."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ibrun.errors import UserError, explain
from ibrun.estimators.labels import IGNORED_LABEL, labelled_rows
from ibrun.models.model import MeasuredLayer
from ibrun.recording.arguments import Arguments, Notes
from ibrun.recording.calling import device_of, explained, find_caller, unwrapped
from ibrun.recording.examples import Batch, Examples
from ibrun.recording.layers import FEW, LayerReader, Reading, differ
from ibrun.recording.pooling import FLATTEN
from ibrun.recording.positions import find_position_labels
from ibrun.recording.survey import survey
from ibrun.recording.targets import Classes, commonest_classes, find_classes, find_head, joined_labels, labels_of
from ibrun.recording.undisturbed import undisturbed
from ibrun.seeding import stream

# The rows that are kept for the estimator: all of them, or a random sample if they are too many.


class RowSample:
    """Keeps up to ``size`` rows in their order. Of more, it keeps a uniform sample by reservoir sampling (Vitter 1985).

    The sample is the same at every record. Its memory is allocated at the start, because many small tensors, each made
    between large ones, would fragment the heap until it took many times as much.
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
            chosen = values[torch.as_tensor(rows, device=values.device)]
            block[:, slots] = chosen.cpu().float().numpy().T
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


_WIDEST_OUTPUT = 8192  # units; a wider output with positions is taken for logits over a vocabulary


class Evaluator:
    """Works out a model's layers, labels and head from trial runs, and then evaluates it.

    Args:
        model: The user's model.
        parts: Its data: "train", "test" or both.
        measured: The parts whose rows are kept.
        arguments: The user's choices.
        preactivations: Whether a layer that does not tell its pre-activation is replaced by that.
    """

    def __init__(
        self,
        model: nn.Module,
        parts: dict[str, Examples],
        measured: list[str],
        arguments: Arguments,
        preactivations: bool = False,
    ) -> None:
        self.model = unwrapped(model)
        self.parts = parts
        self.measured = measured
        self.arguments = arguments
        self.notes = Notes()

        with self.evaluating():
            trial_part = parts[measured[0]]
            caller = find_caller(self.model, trial_part.copies(FEW))
            self.reader = LayerReader(caller, trial_part, arguments, self.notes, preactivations)
            self.positions = find_position_labels(self.reader, trial_part, arguments, self.notes)
            self.surveys = {name: survey(examples, self.reader, self.positions) for name, examples in parts.items()}

        self.classes = self._find_classes()
        self.head = find_head(self.reader, self.classes, arguments.head, has_loss=arguments.loss is not None)
        if self.head is None and self.reader.hidden and self._outputs_vocabulary():
            self.notes.add("The output is left out, since it has too many units.")
            self.reader.keep_only(self.reader.hidden)

        self.layers = [MeasuredLayer(layer.name, layer.units, layer.activation) for layer in self.reader.layers]
        if self.head is not None:
            self.layers[-1] = self.head.as_layer
        self._try_parts()

    @property
    def has_loss(self) -> bool:
        """Whether there is a loss: the user's, or a head's cross-entropy."""
        return self.head is not None or self.arguments.loss is not None

    def examples_in(self, part: str) -> int:
        """Count the examples of a part."""
        return len(self.surveys[part].hashes)

    def measured_rows(self) -> int:
        """Count the labelled examples or positions in the measured parts."""
        return sum(self.surveys[name].rows for name in self.measured)

    def caption(self) -> list[str]:
        """Say what a row is and what the classes are, where that is more than an example and its label."""
        pool = self.arguments.pool
        if self.positions is not None:
            rows = "each position's next token" if self.positions.is_next_token else "each position's label"
        elif all(layer.pooling.method == FLATTEN for layer in self.reader.layers):
            rows = ""
        elif callable(pool):
            rows = f"pooled by {getattr(pool, '__name__', type(pool).__name__)}".replace("<lambda>", "a function")
        else:
            rows = f"at the {pool} position" if pool in ("first", "last") else "pooled over positions"
        return [phrase for phrase in (rows, self.classes and self.classes.caption) if phrase]

    @contextmanager
    def undisturbed(self) -> Iterator[None]:
        """Leave no trace of a block in the model or the random state."""
        owners = [owner for examples in self.parts.values() for owner in examples.owners]
        with undisturbed(self.model, device_of(self.model), owners):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Run a block in evaluation mode, without autograd."""
        with self.undisturbed(), torch.no_grad():
            self.model.eval()
            yield

    def evaluate(self, part: str, sample: RowSample, tick: Callable[[int], object]) -> tuple[float, float]:
        """Return a part's loss and accuracy. If it is measured, offer its rows to the sample.

        The sample gets three columns: each row's "targets" as p(y|x), the number of its "example" among those of all
        parts, and its "position" in that example. ``tick`` is told the number of examples in each batch that is done.
        """
        is_measured = part in self.measured
        if not is_measured and not self.has_loss:
            return np.nan, np.nan

        first = sum(map(self.examples_in, list(self.parts)[: list(self.parts).index(part)]))
        examples = 0
        totals = np.zeros(3)
        for batch in self.parts[part].batches():
            examples += batch.size
            if examples > self.examples_in(part):
                break
            totals += self._evaluate_batch(batch, first + examples - batch.size, sample if is_measured else None)
            tick(batch.size)

        if examples != self.examples_in(part):
            raise UserError(
                f"The {part} data had {self.examples_in(part):,} examples, and now has more or fewer. "
                "Give a Dataset that yields the same examples each time."
            )
        rows, total_loss, correct = totals
        if not rows:
            raise UserError(f"All labels of the {part} data are {IGNORED_LABEL} or padding, so nothing is measured.")
        return total_loss / rows, correct / rows

    def loss(self, batch: Batch) -> Tensor:
        """Run the model on a batch, and return its mean loss."""
        reading = self.reader.run(batch)
        if self.arguments.loss is not None:
            return self._users_loss(reading.output, batch)
        labels = self._labels(batch, reading)
        assert self.head is not None and labels is not None
        return self.head.loss(reading.output, labels)

    def stochastic_layers(self) -> NDArray[np.bool_]:
        """Say for each layer whether two runs on the same examples differ, even in evaluation mode."""
        batch = self.parts[self.measured[0]].copies(FEW)

        def last_rows() -> list[Tensor]:
            reading = self.reader.read(batch)
            return [rows[-FEW:].clone() for rows in [*reading.hidden, *self.reader.output_rows(reading)]]

        return np.array([differ(first, second) for first, second in zip(last_rows(), last_rows(), strict=True)])

    def _evaluate_batch(self, batch: Batch, first_example: int, sample: RowSample | None) -> tuple[int, float, float]:
        """Return the number of a batch's labelled rows, their summed loss, and how many of them are predicted."""
        reading = self.reader.run(batch) if sample is None else self.reader.read(batch)
        labels = self._labels(batch, reading)
        all_rows = batch.size if labels is None else len(labels)
        rows = np.arange(all_rows) if labels is None else labelled_rows(labels)
        if not len(rows):
            return 0, 0, 0

        scores = None
        total_loss = correct = np.nan
        if self.head is not None and labels is not None:
            scores = self.head.score(reading.output, labels, rows)
            total_loss, correct, _ = scores
        if self.arguments.loss is not None:
            total_loss = len(rows) * float(self._users_loss(reading.output, batch))
        if sample is None:
            return len(rows), total_loss, correct

        layers = []
        whole_layers = reading.hidden if scores else [*reading.hidden, *self.reader.output_rows(reading)]
        for layer, values in zip(self.layers, whole_layers, strict=False):
            if len(values) != all_rows:
                raise UserError(f"{layer.name} has {len(values):,} rows for {all_rows:,} labels. Name other layers.")
            layers.append(values[torch.as_tensor(rows, device=values.device)] if len(rows) < all_rows else values)
        if scores:
            layers.append(scores.values)

        # Without labels, all rows are of one class.
        targets = np.ones((len(rows), 1), np.float32)
        if self.classes is not None and labels is not None:
            targets = self.classes.probabilities(labels[rows])
        example, position = np.divmod(rows, all_rows // batch.size)
        sample.add(layers, targets=targets, example=first_example + example, position=position)
        return len(rows), total_loss, correct

    def _labels(self, batch: Batch, reading: Reading) -> NDArray[Any] | None:
        """Return the labels of all of a batch's examples or positions, or None if the data has no classes."""
        if self.positions is not None:
            return self.positions.labels(batch, self.positions.real(batch, reading.padding))
        return None if self.classes is None else labels_of(batch)

    def _users_loss(self, output: Any, batch: Batch) -> Tensor:
        """Return a batch's mean loss by the user's function."""
        assert self.arguments.loss is not None
        loss = self.arguments.loss(output, self.reader.caller.targets(batch))
        if not isinstance(loss, Tensor):
            raise UserError(f"loss(output, targets) returned a {type(loss).__name__}. It must return a tensor.")
        return loss.mean()

    def _outputs_vocabulary(self) -> bool:
        """Say whether the output looks like a language model's logits."""
        output = self.reader.output
        return output is not None and output.units > _WIDEST_OUTPUT and self.reader.output_axes > 2

    def _find_classes(self) -> Classes | None:
        """Find the classes of all parts together, or return None if the targets give none."""
        asked_for = self.arguments.classes
        if self.positions is not None:
            counts = sum((each.position_counts for each in self.surveys.values()), Counter[int]())
            return commonest_classes(counts, asked_for)

        labels = joined_labels([each.labels for each in self.surveys.values()])
        if labels is None:
            return None
        output = self.reader.output
        if self._outputs_vocabulary() and labels.dtype.kind in "iu":
            return commonest_classes(Counter(labels[labelled_rows(labels)].tolist()), asked_for)
        return find_classes(labels, asked_for, outputs=output.units if output else 0)

    def _try_parts(self) -> None:
        """Run the model and the user's loss on a little of each part, so that a mistake shows before any training."""
        caller = self.reader.caller
        with self.evaluating():
            for name, examples in self.parts.items():
                if name == self.measured[0] and self.arguments.loss is None:
                    continue  # the trial runs have tried this part
                batch = examples.copies(FEW)
                with explained(batch):
                    output = caller(caller.inputs(batch))
                try:
                    if self.arguments.loss is not None:
                        self._users_loss(output, batch)
                except (TypeError, ValueError, RuntimeError, IndexError, AttributeError) as error:
                    raise UserError(
                        f"loss(output, targets) fails ({explain(error)}). It is given what the model returns, "
                        "and the targets as the data holds them."
                    ) from error
