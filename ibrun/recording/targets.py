"""What the targets are, and which classes I(T;Y) is about."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ibrun.datasets.dataset import one_hot
from ibrun.datasets.labels import cut_into_classes, looks_like_quantity
from ibrun.errors import UserError
from ibrun.estimators.labels import IGNORED_LABEL, labelled_rows
from ibrun.models.activations import SIGMOID, SOFTMAX, UNKNOWN
from ibrun.models.model import MeasuredLayer
from ibrun.recording.calling import main_tensor
from ibrun.recording.examples import Batch
from ibrun.recording.layers import OUTPUT, Layer, LayerReader
from ibrun.recording.pooling import EACH_POSITION, unpacked

QUANTITY_CLASSES = 10  # by default, a numeric target is cut into this many classes
TOKEN_CLASSES = 64  # by default, a vocabulary is merged into this many classes
_ROWS_OF_AVERAGE_CLASS = 5  # at least, where integers from 0 on are taken for class numbers


def labels_of(batch: Batch) -> NDArray[Any] | None:
    """Return a value (example,) or a row of class probabilities (example, class), or None for any other targets."""
    targets = batch.targets
    if isinstance(targets, Tensor):
        targets = targets.cpu()  # Apple's GPUs have no float64
        targets = (targets.double() if targets.is_floating_point() else targets).numpy(force=True)
    elif isinstance(targets, list | tuple) and all(isinstance(each, str | int | float | None) for each in targets):
        targets = np.array(targets, object if any(isinstance(each, str) for each in targets) else None)

    if not isinstance(targets, np.ndarray):
        return None
    if targets.shape in ((batch.size,), (batch.size, 1)):
        return targets.reshape(-1).copy()
    is_table = targets.ndim == 2 and len(targets) == batch.size and targets.dtype.kind in "fiub"
    if is_table and (targets >= 0).all() and np.allclose(targets.sum(axis=1), 1, atol=1e-3):
        return targets.astype(np.float32)
    return None


def joined_labels(labels: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    """Join batches of labels, unless any has none."""
    present = [each for each in labels if each is not None]
    if len(present) < len(labels):
        return None
    if len({each.shape[1:] for each in present}) > 1:
        raise UserError("Some labels are classes and others are rows of probabilities. Give all in one form.")
    return np.concatenate(present)


@dataclass(frozen=True)
class Classes:
    """How labels become classes."""

    count: int  # if the labels are numbered, this is the width of an output that predicts them
    numbered: bool = False  # the labels are class numbers from 0, or class probabilities
    upper_edges: NDArray[Any] | None = None  # the greatest label of each class but the last
    commonest: NDArray[np.int64] | None = None  # the sorted labels with a class each; all others share one more class
    caption: str = ""  # says how labels were merged, if any were

    def probabilities(self, labels: NDArray[Any]) -> NDArray[np.float32]:
        """Return p(y|x) as (row, class)."""
        if labels.ndim == 2:
            return labels
        if self.commonest is not None:
            rest = len(self.commonest)
            numbers = np.where(np.isin(labels, self.commonest), np.searchsorted(self.commonest, labels), rest)
            return one_hot(numbers, rest + 1)
        assert self.upper_edges is not None
        labels = labels.astype(str) if labels.dtype == object else labels
        return one_hot(np.searchsorted(self.upper_edges, labels), len(self.upper_edges) + 1)


def commonest_classes(counts: Counter[int], asked_for: int | None) -> Classes:
    """Give the commonest labels a class each, and merge the rest. Merging can only lower I(T;Y)."""
    wanted = asked_for or TOKEN_CLASSES
    kept = sorted(counts)
    caption = ""
    if len(counts) > wanted:
        kept = sorted(label for label, _ in counts.most_common(wanted - 1))
        caption = f"the {len(kept)} commonest of {len(counts):,} classes and one for the rest"
    return Classes(max(counts) + 1, numbered=min(counts) >= 0, commonest=np.array(kept), caption=caption)


def find_classes(labels: NDArray[Any], asked_for: int | None, outputs: int) -> Classes:
    """Tell classes from a quantity, and cut a quantity into equally filled classes.

    Args:
        labels: Those of all the examples.
        asked_for: The number of classes that the user asked for, if any.
        outputs: The number of units in the model's output. Integers below it may be the classes that it predicts.
    """
    if labels.ndim == 2:
        return Classes(labels.shape[1], numbered=True)
    labels = labels[labelled_rows(labels)]
    if labels.dtype.kind in "OUS":
        names = np.unique(labels.astype(str) if labels.dtype == object else labels)
        return Classes(len(names), upper_edges=names[:-1])

    values, counts = np.unique(labels, return_counts=True)
    are_whole = bool((values % 1 == 0).all())
    are_numbers_from_0 = are_whole and values[0] >= 0
    has_no_gaps = values[-1] == len(values) - 1 and counts.mean() >= _ROWS_OF_AVERAGE_CLASS
    are_class_numbers = labels.dtype.kind != "f" and are_numbers_from_0 and (values[-1] < outputs or has_no_gaps)
    is_quantity = not are_whole or (not are_class_numbers and looks_like_quantity(values, counts))
    is_quantity |= outputs == 1 and len(values) > 2

    wanted = asked_for or QUANTITY_CLASSES
    if len(values) > wanted and (is_quantity or asked_for):
        edges = cut_into_classes(labels.astype(float), wanted).upper_edges
        return Classes(wanted, upper_edges=edges, caption=f"targets cut into {wanted} equally filled classes")
    if are_numbers_from_0:
        return Classes(int(values[-1]) + 1, numbered=True, upper_edges=values[:-1])
    return Classes(len(values), upper_edges=values[:-1])


# An output that predicts the classes: recognising one, and computing its loss, accuracy and probabilities.

_SPARE_LOGITS = 2  # an output up to so many times as wide as the classes that occur can still be their logits
_LOGITS_AT_ONCE = 2**21  # a batch of a language model's logits is too large to copy whole
_LEAST_PROBABILITY = 1e-12  # a smaller one is raised to this before its logarithm is taken


class Scores(NamedTuple):
    """How well a head predicts some rows."""

    total_loss: float  # the summed cross-entropy, in nats
    correct: int
    values: Tensor  # (row, unit): the head as a layer


@dataclass(frozen=True)
class Head:
    """An output that predicts the classes. A single unit stands for two classes."""

    layer: Layer
    gives_probabilities: bool  # and not logits
    commonest: NDArray[np.int64] | None  # the classes whose probabilities are units; one more unit sums the others

    @property
    def as_layer(self) -> MeasuredLayer:
        """The head as a layer: its probabilities, or for positions their logarithms.

        Most probabilities of tokens are tiny, and the estimator's models can use them only on a logarithmic scale.
        """
        units = max(self.layer.units, 2) if self.commonest is None else len(self.commonest) + 1
        return MeasuredLayer(OUTPUT, units, UNKNOWN if self.layer.positions else SOFTMAX)

    def loss(self, output: Any, labels: NDArray[Any]) -> Tensor:
        """Return the mean cross-entropy of a batch's labelled rows, for autograd."""
        logits = self._logits(self._values(output, len(labels)))
        targets = _as_targets(labels, logits.device)
        labelled = len(targets) if targets.ndim > 1 else (targets != IGNORED_LABEL).sum().clamp(min=1)
        return functional.cross_entropy(logits, targets, ignore_index=IGNORED_LABEL, reduction="sum") / labelled

    def score(self, output: Any, labels: NDArray[Any], rows: NDArray[np.intp]) -> Scores:
        """Score these rows of a batch."""
        values = self._values(output, len(labels))
        device = values.device
        targets = _as_targets(labels, device)
        columns = None if self.commonest is None else torch.as_tensor(self.commonest, device=device)

        losses = []
        hits = []
        probabilities = []
        for chunk in torch.as_tensor(rows, device=device).split(max(1, _LOGITS_AT_ONCE // values.shape[1])):
            log_probabilities = self._logits(values.index_select(0, chunk)).log_softmax(1)
            wanted = targets[chunk]
            if wanted.ndim == 1:
                losses.append(-log_probabilities.gather(1, wanted[:, None])[:, 0])
            else:
                losses.append(-(wanted * log_probabilities).sum(1))
                wanted = wanted.argmax(1)
            hits.append(log_probabilities.argmax(1) == wanted)
            probabilities.append(_summed_into(log_probabilities, columns))

        layer = torch.cat(probabilities)
        if self.layer.positions:
            layer = layer.clamp(min=_LEAST_PROBABILITY).log()
        return Scores(float(torch.cat(losses).sum()), int(torch.cat(hits).sum()), layer)

    def _values(self, output: Any, rows: int) -> Tensor:
        """Return what the model returned as (row, unit), without a copy where that is possible."""
        found = main_tensor(output)
        assert found is not None
        values, _ = unpacked(found)
        if self.layer.positions:
            values = self.layer.pooling.arranged(values)
        if values.numel() != rows * self.layer.units:
            raise UserError(f"The output has shape {tuple(values.shape)}, for {rows:,} labels. Give one for each row.")
        return values.reshape(rows, -1)

    def _logits(self, values: Tensor) -> Tensor:
        """Turn the output's rows into logits (row, class), in at least single precision."""
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        is_single = values.shape[1] == 1
        if not self.gives_probabilities:
            return functional.pad(values, (1, 0)) if is_single else values
        probabilities = torch.cat([1 - values, values], 1) if is_single else values
        return probabilities.clamp(min=torch.finfo(values.dtype).tiny).log()


def _as_targets(labels: NDArray[Any], device: torch.device) -> Tensor:
    """Return class numbers or class probabilities as the cross-entropy takes them."""
    return torch.as_tensor(labels.astype(np.int64) if labels.ndim == 1 else labels, device=device)


def _summed_into(log_probabilities: Tensor, columns: Tensor | None) -> Tensor:
    """Return the probabilities of these classes followed by the sum of the others, or with None, those of all."""
    if columns is None:
        return log_probabilities.exp()
    kept = log_probabilities.index_select(1, columns).exp()
    return torch.cat([kept, 1 - kept.sum(1, keepdim=True)], 1)


def find_head(reader: LayerReader, classes: Classes | None, told: bool | None, has_loss: bool) -> Head | None:
    """Decide whether the output predicts the classes, unless the user has ``told``. If not, it is only a layer."""
    layer = reader.output
    if told is False:
        return None
    by_position = layer is not None and layer.pooling.method == EACH_POSITION
    if layer is None or (reader.output_axes > 2 and not by_position) or classes is None or not classes.numbered:
        if told:
            raise UserError("head=True needs an output with a row for each label, and class numbers from 0 as labels.")
        return None

    width = max(layer.units, 2)
    is_sigmoid = layer.activation == SIGMOID
    is_softmax = layer.units > 1 and reader.output_is_softmax and layer.activation == UNKNOWN
    ends_as_a_head = reader.ends_in_weights or is_softmax or (is_sigmoid and layer.units == 1)

    if width < classes.count:
        # A transformer without its head ends in weights too, and has fewer units than there are tokens.
        if told or (ends_as_a_head and not has_loss and layer.units > 1 and not by_position):
            raise UserError(
                f"The labels must be class numbers from 0 to {width - 1}, or rows of {width} probabilities, since the "
                f"model has {layer.units} outputs. If those are no logits of these labels, pass head=False."
            )
        return None

    # Several sigmoids are no distribution over the classes, and a lone ReLU or tanh is no logit.
    is_plain = layer.activation == UNKNOWN or (layer.units > 1 and not is_sigmoid)
    fits_exactly = width == classes.count and (is_plain or ends_as_a_head)
    has_spare_units = ends_as_a_head and not has_loss and width <= _SPARE_LOGITS * max(classes.count, 2)
    covers_vocabulary = ends_as_a_head and by_position and width == reader.vocabulary
    if not (told or fits_exactly or has_spare_units or covers_vocabulary):
        return None

    is_summed = classes.commonest is not None and width > len(classes.commonest) + 1
    return Head(layer, is_softmax or is_sigmoid, classes.commonest if is_summed else None)
