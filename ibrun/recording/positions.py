"""Targets with a label for each position, such as tags or next tokens. Each labelled position is then a row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ibrun.errors import UserError
from ibrun.estimators.labels import IGNORED_LABEL
from ibrun.recording.arguments import Arguments, Notes
from ibrun.recording.examples import Batch, Examples, tensors_in
from ibrun.recording.layers import FEW, MORE, Layer, LayerReader, differ, growing_axis
from ibrun.recording.pooling import EACH_POSITION, Padding
from ibrun.recording.targets import labels_of
from ibrun.recording.undisturbed import fixed_randomness


@dataclass(frozen=True)
class PositionLabels:
    """Reads the label of each position from a batch."""

    example_axis: int  # of the targets
    layer: Layer  # the last layer with these positions, whose padding they share
    is_next_token: bool = False  # the label of a position is the target of the next one

    def targets(self, batch: Batch) -> Tensor:
        """Return a batch's targets as (example, position...), on the CPU."""
        targets = batch.targets if isinstance(batch.targets, Tensor) else torch.tensor(batch.targets.astype(np.int64))
        return targets.to("cpu", torch.long).movedim(self.example_axis, 0)

    def tokens(self, named_inputs: dict[str, Any], batch: Batch) -> Tensor | None:
        """Return a view (example, position) of the input that holds a token for each target, if there is one."""
        for values in tensors_in([named_inputs.get("input_ids"), named_inputs]):
            if _has_whole_numbers(values) and values.ndim == 2 and values.shape == batch.targets.shape:
                return values.movedim(self.example_axis, 0)
        return None

    def real(self, batch: Batch, padding: Padding, *, has_run: bool = True) -> Tensor:
        """Return which positions are no padding. Until the model has run, only the masks among its inputs are known."""
        shape = self.targets(batch).shape
        find = padding.real_positions if has_run else padding.find
        real = find(self.layer.name, self.layer.pooling.in_decoder, shape)
        return torch.ones(shape, dtype=torch.bool) if real is None else real.cpu()

    def labels(self, batch: Batch, real: Tensor) -> NDArray[np.int64]:
        """Return the labels of all positions in one row, with IGNORED_LABEL for those that have none."""
        labels = self.targets(batch).masked_fill(~real, IGNORED_LABEL)
        if self.is_next_token:
            labels = labels.roll(-1, dims=1).masked_fill(~real, IGNORED_LABEL)
            labels[:, -1] = IGNORED_LABEL
        return labels.flatten().numpy()


def find_position_labels(
    reader: LayerReader, examples: Examples, arguments: Arguments, notes: Notes
) -> PositionLabels | None:
    """Decide whether the targets label positions. If they do, make the reader give a row for each position.

    They do if they are whole numbers, and have the shape of a layer's positions.
    """
    few = examples.copies(FEW)
    if not _has_whole_numbers(few.targets):
        return None
    example_axis = growing_axis(few.targets, examples.copies(MORE).targets)
    shape = tuple(length for axis, length in enumerate(few.targets.shape) if axis != example_axis)
    fitting = [layer for layer in reader.layers if layer.positions == shape]
    if example_axis is None or shape in ((), (1,)) or not fitting:
        return None

    # One-hot or multi-hot labels may be as wide as a hidden layer is long.
    last = reader.layers[-1]
    if last not in fitting and (labels_of(few) is not None or (last.positions, (last.units,)) == ((), shape)):
        return None
    if arguments.pool not in (True, "mean"):
        raise UserError("pool is for one label for each example, but the targets label each position. Leave it out.")

    # A source may be as long as its target, but the encoder's positions are other ones.
    fitting = [layer for layer in fitting if layer.pooling.in_decoder == fitting[-1].pooling.in_decoder]
    others = [layer.name for layer in reader.layers if layer not in fitting]
    if others:
        notes.add(f"The labels are not those of the positions of {', '.join(others)}, so those layers are left out.")
    reader.keep_only(fitting)
    for layer in fitting:
        layer.pooling = replace(layer.pooling, method=EACH_POSITION)

    positions = PositionLabels(example_axis, fitting[-1])
    is_next_token = _targets_are_inputs(positions, reader, examples) and _is_causal(positions, reader, few)
    return replace(positions, is_next_token=is_next_token)


def _has_whole_numbers(values: Any) -> bool:
    """Say whether this is a tensor or an array of an integer or Boolean type."""
    if isinstance(values, Tensor):
        return not values.is_floating_point()
    return isinstance(values, np.ndarray) and values.dtype.kind in "iub"


def _targets_are_inputs(positions: PositionLabels, reader: LayerReader, examples: Examples) -> bool:
    """Say whether the targets repeat the input tokens, in the first batch that has any."""
    for batch in examples.batches():
        tokens = positions.tokens(reader.caller.named(reader.caller.inputs(batch)), batch)
        if tokens is None:
            return False
        targets = positions.targets(batch)
        is_labelled = targets != IGNORED_LABEL
        if is_labelled.any():
            return bool((targets == tokens.cpu())[is_labelled].all())
    return False


def _is_causal(positions: PositionLabels, reader: LayerReader, batch: Batch) -> bool:
    """Say whether the last layer at the first real position stays the same when all later tokens change."""
    inputs = reader.caller.inputs(batch)
    tokens = positions.tokens(reader.caller.named(inputs), batch)
    assert tokens is not None

    def at_first_position() -> tuple[int, Tensor]:
        with fixed_randomness(device=tokens.device):
            reading = reader.read(batch._replace(inputs=inputs))
        first = int(positions.real(batch, reading.padding)[0].long().argmax())
        last_layer = [*reading.hidden, *reader.output_rows(reading)][-1]
        return first, last_layer[first].clone()

    first, original = at_first_position()
    later = tokens[:, first + 1 :]
    later.copy_(later == 0)  # this changes every token, and 0 and 1 are tokens of any vocabulary
    _, changed = at_first_position()
    return not differ(original, changed)
