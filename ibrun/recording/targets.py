"""What a user's targets label, which classes I(T;Y) is about, and whether the model's output predicts those classes.

Targets are class numbers, class names, rows of p(y|x), a quantity, or a label for each position. For any other targets,
such as an autoencoder's, there is no I(T;Y), and only the user's ``loss`` sees them. A label of −100 is left out.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ibrun.datasets.dataset import are_distributions, as_array, one_hot
from ibrun.datasets.labels import cut_into_classes, looks_like_quantity
from ibrun.errors import UserError
from ibrun.estimators.labels import IGNORED_LABEL, labelled_rows
from ibrun.models.activations import SIGMOID, SOFTMAX, UNKNOWN
from ibrun.models.model import MeasuredLayer
from ibrun.models.watching import FEW, MORE, growing_axis
from ibrun.recording.data import DataSplit, Minibatch, tensors_in
from ibrun.recording.layers import OUTPUT, LayerReader, differ
from ibrun.recording.pooling import EACH_POSITION, ModuleLayer, Padding, values_of
from ibrun.recording.undisturbed import fixed_randomness

_QUANTITY_CLASSES = 10  # By default, a numeric target is cut into this many classes.
_TOKEN_CLASSES = 64  # By default, a vocabulary is merged into this many classes.
_ROWS_PER_CLASS = 5  # Integers from 0 on are taken for class numbers if each has this many rows on average.
_LOGITS_AT_ONCE = 2**21  # A batch of a language model's logits is too large to copy whole.
_LEAST_PROBABILITY = 1e-12  # A smaller probability is raised to this before its logarithm is taken.


def labels_of(batch: Minibatch) -> NDArray[Any] | None:
    """Return a value (example,) or a row of class probabilities (example, class), or None for any other targets."""
    targets = batch.targets
    if isinstance(targets, Tensor):
        array = as_array(targets, "The labels")
        targets = array.astype(np.float64) if targets.is_floating_point() else array
    elif isinstance(targets, list | tuple) and all(isinstance(each, str | int | float | None) for each in targets):
        targets = np.array(targets, object if any(isinstance(each, str) for each in targets) else None)

    if not isinstance(targets, np.ndarray):
        return None
    if targets.shape in ((batch.size,), (batch.size, 1)):
        return targets.reshape(-1).copy()
    is_table = targets.ndim == 2 and len(targets) == batch.size and targets.dtype.kind in "fiub"
    return targets.astype(np.float32) if is_table and are_distributions(targets).all() else None


def joined_labels(labels: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    """Join batches of labels, unless any has none."""
    present = [each for each in labels if each is not None]
    if not present or len(present) < len(labels):
        return None
    if len({each.shape[1:] for each in present}) > 1:
        raise UserError("Some labels are classes and others are rows of probabilities. Give all in one form.")
    return np.concatenate(present)


class PositionLabels(NamedTuple):
    """Reads a label for each position from a batch: a tag, a masked token, a pixel's class or the next token."""

    example_axis: int  # of the targets
    layer: ModuleLayer  # This is the last layer with these positions, whose padding they share.
    is_next_token: bool = False  # The label of a position is the target of the next one, and the last has none.

    def targets(self, batch: Minibatch) -> Tensor:
        """Return a batch's targets as (example, position...), on the CPU."""
        return torch.from_numpy(as_array(batch.targets, "The labels").astype(np.int64)).movedim(self.example_axis, 0)

    def tokens(self, named_inputs: Mapping[str, Any], batch: Minibatch) -> Tensor | None:
        """Return a view (example, position) of the input that holds a token for each target, if there is one."""
        for values in tensors_in([named_inputs.get("input_ids"), named_inputs]):
            if _has_integers(values) and values.ndim == 2 and values.shape == batch.targets.shape:
                return values.movedim(self.example_axis, 0)
        return None

    def mask(self, batch: Minibatch, padding: Padding, *, strict: bool = True) -> Tensor:
        """Return which positions are no padding."""
        shape = self.targets(batch).shape
        mask = padding.mask_of(self.layer, shape, strict=strict)
        return torch.ones(shape, dtype=torch.bool) if mask is None else mask.cpu()

    def labels(self, batch: Minibatch, mask: Tensor) -> NDArray[np.int64]:
        """Return the labels of all positions in one row, with IGNORED_LABEL for those that have none."""
        labels = self.targets(batch).masked_fill(~mask, IGNORED_LABEL)
        if self.is_next_token:
            labels = labels.roll(-1, dims=1).masked_fill(~mask, IGNORED_LABEL)
            labels[:, -1] = IGNORED_LABEL
        return labels.flatten().numpy()


def find_position_labels(reader: LayerReader, split: DataSplit) -> PositionLabels | None:
    """Decide whether the targets label positions. If they do, make the reader give a row for each position.

    Targets label positions if they are integers in the shape of a layer's positions. Layers with other positions, such
    as an encoder's, are then left out. If the targets repeat the inputs of a causal model, they mean the next token.
    """
    batch = split.trial_batch(FEW)
    if not _has_integers(batch.targets):
        return None
    example_axis = growing_axis(batch.targets, split.trial_batch(MORE).targets)
    shape = tuple(length for axis, length in enumerate(batch.targets.shape) if axis != example_axis)
    fitting = [layer for layer in reader.layers if layer.positions == shape]
    if example_axis is None or shape in ((), (1,)) or not fitting:
        return None

    # One-hot or multi-hot labels may be as wide as a hidden layer is long.
    last = reader.layers[-1]
    if last not in fitting and (labels_of(batch) is not None or (not last.positions and shape == (last.units,))):
        return None
    if reader.pool not in (True, "mean"):
        raise UserError("pool is for one label for each example, but the targets label each position. Leave it out.")

    # A source may be as long as its target, but the encoder's positions are other ones.
    fitting = [layer for layer in fitting if layer.in_decoder == fitting[-1].in_decoder]
    if others := ", ".join(layer.name for layer in reader.layers if layer not in fitting):
        reader.notes.append(f"The labels are not those of the positions of {others}, so those layers are left out.")
    reader.keep_only(fitting)
    for layer in fitting:
        layer.pool = EACH_POSITION

    positions = PositionLabels(example_axis, fitting[-1])
    is_next_token = _targets_are_inputs(positions, reader, split) and _is_causal(positions, reader, batch)
    return positions._replace(is_next_token=is_next_token)


def _has_integers(values: Any) -> bool:
    """Say whether this is a tensor or an array of an integer or Boolean type."""
    if isinstance(values, Tensor):
        return not values.is_floating_point()
    return isinstance(values, np.ndarray) and values.dtype.kind in "iub"


def _targets_are_inputs(positions: PositionLabels, reader: LayerReader, split: DataSplit) -> bool:
    """Say whether the targets repeat the input tokens, in the first batch that has any label."""
    for batch in split.batches():
        tokens = positions.tokens(reader.caller.named(reader.caller.inputs(batch)), batch)
        targets = positions.targets(batch)
        is_labelled = targets != IGNORED_LABEL
        if is_labelled.any():
            return tokens is not None and bool((targets == tokens.cpu())[is_labelled].all())
    return False


def _is_causal(positions: PositionLabels, reader: LayerReader, batch: Minibatch) -> bool:
    """Say whether the last layer at the first real position stays the same when all later tokens change."""
    batch = batch._replace(inputs=reader.caller.inputs(batch))
    tokens = positions.tokens(reader.caller.named(batch.inputs), batch)
    assert tokens is not None

    def at_first_position() -> tuple[int, Tensor]:
        with fixed_randomness(device=tokens.device):
            _, padding, (rows,) = reader.read(batch, [positions.layer])
        first = int(positions.mask(batch, padding)[0].long().argmax())
        return first, rows[first].clone()

    first, original = at_first_position()
    later = tokens[:, first + 1 :]
    later.copy_(later == 0)  # This changes every token, and 0 and 1 are tokens of any vocabulary.
    _, changed = at_first_position()
    return not differ(original, changed)


class Classes(NamedTuple):
    """How labels become the classes of Y."""

    width: int  # If the labels are numbered, this is the width of an output that predicts them.
    numbered: bool = False  # The labels are class numbers from 0, or class probabilities.
    upper_edges: NDArray[Any] | None = None  # This holds the greatest label of each class but the last.
    commonest: NDArray[np.int64] | None = None  # These sorted labels have a class each, and all others share one.
    caption: str = ""  # This says how labels were merged, if any were.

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
    """Give the commonest labels a class each, and merge the rest.

    Merging can only lower I(T;Y), so a lower bound still holds for the whole vocabulary. Loss and accuracy are always
    those of the whole vocabulary.
    """
    wanted = asked_for or _TOKEN_CLASSES
    kept = sorted(counts)
    caption = ""
    if len(counts) > wanted:
        kept = sorted(label for label, _ in counts.most_common(wanted - 1))
        caption = f"the {len(kept)} commonest of {len(counts):,} classes and one for the rest"
    return Classes(max(counts) + 1, numbered=min(counts) >= 0, commonest=np.array(kept), caption=caption)


def find_classes(labels: NDArray[Any], asked_for: int | None, outputs: int) -> Classes:
    """Tell classes from a quantity, and cut a quantity into equally filled classes.

    Fractions are a quantity, and so are more than 20 whole numbers of which some are rare. Integers stay classes if the
    output has a unit for each, or if they count from 0 without a gap at five rows each on average.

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
    has_no_gaps = values[-1] == len(values) - 1 and counts.mean() >= _ROWS_PER_CLASS
    are_class_numbers = labels.dtype.kind != "f" and are_numbers_from_0 and (values[-1] < outputs or has_no_gaps)
    is_quantity = not are_whole or (not are_class_numbers and looks_like_quantity(values, counts))
    is_quantity |= outputs == 1 and len(values) > 2

    wanted = asked_for or _QUANTITY_CLASSES
    if len(values) > wanted and (is_quantity or asked_for):
        edges = cut_into_classes(labels.astype(float), wanted).upper_edges
        return Classes(wanted, upper_edges=edges, caption=f"targets cut into {wanted} equally filled classes")
    if are_numbers_from_0:
        return Classes(int(values[-1]) + 1, numbered=True, upper_edges=values[:-1])
    return Classes(len(values), upper_edges=values[:-1])


class Head(NamedTuple):
    """An output that predicts the classes. A single unit stands for two classes."""

    layer: ModuleLayer
    gives_probabilities: bool  # Otherwise it gives logits.
    commonest: NDArray[np.int64] | None  # These classes' probabilities are units, and one more unit sums the others.

    def as_layer(self) -> MeasuredLayer:
        """Describe the head as a layer, which holds its softmax, or for positions the logarithm of its softmax.

        Most probabilities of tokens are tiny, and the estimator's probes can use them only on a logarithmic scale.
        """
        units = max(self.layer.units, 2) if self.commonest is None else len(self.commonest) + 1
        return MeasuredLayer(OUTPUT, units, UNKNOWN if self.layer.positions else SOFTMAX)

    def loss(self, output: Any, labels: NDArray[Any]) -> Tensor:
        """Return the mean cross-entropy of a batch's labelled rows, for autograd."""
        values, targets = self._values_and_targets(output, labels)
        labelled = len(targets) if targets.ndim > 1 else (targets != IGNORED_LABEL).sum().clamp(min=1)
        total = functional.cross_entropy(self._logits(values), targets, ignore_index=IGNORED_LABEL, reduction="sum")
        return total / labelled

    def score(self, output: Any, labels: NDArray[Any], rows: NDArray[np.intp]) -> tuple[float, int, Tensor]:
        """Return these rows' summed cross-entropy in nats, the number that are correct, and the layer (row, unit)."""
        values, targets = self._values_and_targets(output, labels)
        losses, hits, probabilities = [], [], []
        for chunk in torch.as_tensor(rows, device=values.device).split(max(1, _LOGITS_AT_ONCE // values.shape[1])):
            log_probabilities = self._logits(values.index_select(0, chunk)).log_softmax(1)
            wanted = targets[chunk]
            if wanted.ndim == 1:
                losses.append(-log_probabilities.gather(1, wanted[:, None])[:, 0])
            else:
                losses.append(-(wanted * log_probabilities).sum(1))
                wanted = wanted.argmax(1)
            hits.append(log_probabilities.argmax(1) == wanted)

            if self.commonest is None:
                probabilities.append(log_probabilities.exp())
            else:
                kept = log_probabilities.index_select(1, torch.as_tensor(self.commonest, device=values.device)).exp()
                probabilities.append(torch.cat([kept, 1 - kept.sum(1, keepdim=True)], 1))

        layer = torch.cat(probabilities)
        if self.layer.positions:
            layer = layer.clamp(min=_LEAST_PROBABILITY).log()
        return float(torch.cat(losses).sum()), int(torch.cat(hits).sum()), layer

    def _values_and_targets(self, output: Any, labels: NDArray[Any]) -> tuple[Tensor, Tensor]:
        """Return the output as (row, unit), without a copy if possible, and the labels as a tensor on its device."""
        values, _ = values_of(output)
        if self.layer.positions:
            values = self.layer.arranged(values)
        if values.numel() != len(labels) * self.layer.units:
            raise UserError(
                f"The output has shape {tuple(values.shape)}, for {len(labels):,} labels. Give one for each row."
            )
        targets = torch.as_tensor(labels.astype(np.int64) if labels.ndim == 1 else labels, device=values.device)
        return values.reshape(len(labels), -1), targets

    def _logits(self, values: Tensor) -> Tensor:
        """Turn the output's rows into logits (row, class), in at least single precision."""
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        is_single = values.shape[1] == 1
        if not self.gives_probabilities:
            return functional.pad(values, (1, 0)) if is_single else values
        probabilities = torch.cat([1 - values, values], 1) if is_single else values
        return probabilities.clamp(min=torch.finfo(values.dtype).tiny).log()


def find_head(reader: LayerReader, classes: Classes | None, told: bool | None, has_loss: bool) -> Head | None:
    """Decide whether the output predicts the classes, unless the user has ``told``.

    A head has a logit or a softmax probability for each class, or a single logit or sigmoid for two classes. Without
    the user's own loss, a last linear map may have up to twice as many units, for classes that do not occur. Any other
    output is an ordinary layer, which has no accuracy, and no loss or gradients without the user's loss.
    """
    layer = reader.output
    if told is False:
        return None
    by_position = layer is not None and layer.pool == EACH_POSITION
    if layer is None or (reader.output_has_positions and not by_position) or classes is None or not classes.numbered:
        if told:
            raise UserError("head=True needs an output with a row for each label, and class numbers from 0 as labels.")
        return None

    width = max(layer.units, 2)
    is_sigmoid = layer.activation == SIGMOID
    is_softmax = layer.units > 1 and reader.output_is_softmax and layer.activation == UNKNOWN
    ends_as_a_head = reader.ends_in_weights or is_softmax or (is_sigmoid and layer.units == 1)

    if width < classes.width:
        # A transformer without its head ends in weights too, and has fewer units than there are tokens.
        if told or (ends_as_a_head and not has_loss and layer.units > 1 and not by_position):
            raise UserError(
                f"The labels must be class numbers from 0 to {width - 1}, or rows of {width} probabilities, since the "
                f"model has {layer.units} outputs. If those are no logits of these labels, pass head=False."
            )
        return None

    # Several sigmoids are no distribution over the classes, and a lone ReLU or tanh is no logit.
    is_plain = layer.activation == UNKNOWN or (layer.units > 1 and not is_sigmoid)
    fits_exactly = width == classes.width and (is_plain or ends_as_a_head)
    has_spare_units = ends_as_a_head and not has_loss and width <= 2 * max(classes.width, 2)
    covers_vocabulary = ends_as_a_head and by_position and width == reader.vocabulary
    if not (told or fits_exactly or has_spare_units or covers_vocabulary):
        return None

    is_summed = classes.commonest is not None and width > len(classes.commonest) + 1
    return Head(layer, is_softmax or is_sigmoid, classes.commonest if is_summed else None)
