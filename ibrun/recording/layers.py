"""Deciding from trial runs which layers a model has, and then reading them from each batch.

A module's output does not say which of its axes runs over the examples. So the model runs on two examples and on three,
and that axis is the one that grows. An output without such an axis is no layer.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from ibrun.errors import UserError
from ibrun.models.activations import UNKNOWN, Activation
from ibrun.models.watching import Sighting
from ibrun.recording.arguments import Arguments
from ibrun.recording.blocks import find_blocks
from ibrun.recording.calling import Caller
from ibrun.recording.examples import Batch, Examples
from ibrun.recording.layer_names import check_all_ran, chosen_names, owners_of_matrices
from ibrun.recording.pooling import Axes, Padding
from ibrun.recording.watchers import PoolingWatcher, Seen, TrialWatcher, pooled

OUTPUT = "output"
WIDEST_OUTPUT = 8192  # units; a wider output, such as a language model's logits, is no layer

_FEW = 2  # examples in one trial run
_MORE = 3  # and in the other


@dataclass
class Layer:
    """A layer of a user's model."""

    name: str
    units: int  # after pooling
    activation: Activation
    axes: Axes
    parameters: list[str] = field(default_factory=list)  # the names of those that were first used since the last


class Reading(NamedTuple):
    """What one batch showed."""

    output: Any  # as the model returned it
    rows: list[Tensor]  # (example, unit) for each layer


class LayerReader:
    """Finds a model's layers, and reads them. The model must be in evaluation mode, without autograd."""

    def __init__(self, caller: Caller, examples: Examples, arguments: Arguments, preactivations: bool) -> None:
        choice = arguments.layers
        self.caller = caller
        self.activations = choice is None  # whether activation functions give layers, beside the named modules
        self._watched = {"activations": self.activations, "preactivations": preactivations}
        self.notes: list[str] = []
        self._pool = arguments.pool
        self._mask = arguments.mask

        few = examples.copies(_FEW)
        self.names = find_blocks(caller, few) if choice is None else chosen_names(caller.model, choice)
        watcher, output = self._trial(few)

        # A network without any activation function still has the outputs of its linear maps.
        if choice is None and not watcher.sightings:
            self.names = owners_of_matrices(caller.model, watcher.unassigned)[:-1]
            watcher, output = self._trial(few)
        if choice is not None:
            check_all_ran(self.names, watcher.sightings)

        # The axis of examples is the one that grows with the batch.
        other_watcher, other_output = self._trial(examples.copies(_MORE))
        self.hidden = self._hidden_layers(watcher.sightings, other_watcher.sightings)
        self.ends_in_weights = watcher.ends_in_weights
        self.trial_output: Tensor | None = output.values.tensor if output.values else None
        self.output = self._output_layer(output, other_output.values, watcher.sightings)
        if not self.layers:
            raise UserError("The model has no layer or output with a row for each example. Name some: layers=[...].")

        # The last layer has all the remaining parameters, including any that only training mode uses.
        assigned = {name for layer in self.layers for name in layer.parameters}
        self.layers[-1].parameters += [name for name, _ in caller.model.named_parameters() if name not in assigned]

    @property
    def layers(self) -> list[Layer]:
        """The hidden layers, then the output if it is one."""
        return [*self.hidden, self.output] if self.output else self.hidden

    def read(self, batch: Batch) -> Reading:
        """Run the model on a batch."""
        inputs = self.caller.inputs(batch)
        padding = self._padding(inputs)
        axes = {layer.name: layer.axes for layer in self.hidden}
        watcher = PoolingWatcher(self.caller.model, self.names, padding, axes, **self._watched)
        with padding.watching(self.caller.model), watcher.watching():
            output = self.caller(inputs)

        found = {seen.name: seen.values for seen in watcher.sightings}
        rows = [found.get(layer.name) for layer in self.hidden]
        if self.output:
            rows.append(pooled(output, self.output.axes, padding))
        return Reading(output, [_checked(*pair, batch.size) for pair in zip(self.layers, rows, strict=True)])

    def _padding(self, inputs: Any) -> Padding:
        """Start to follow the padding of a batch."""
        return Padding.of_inputs(inputs, self.caller.named(inputs), self._mask)

    def _trial(self, batch: Batch) -> tuple[TrialWatcher, Sighting]:
        """Run the model, and return what was seen inside it and at its output."""
        inputs = self.caller.inputs(batch)
        padding = self._padding(inputs)
        watcher = TrialWatcher(self.caller.model, self.names, padding, **self._watched)
        with padding.watching(self.caller.model), watcher.watching():
            output = watcher.keep(OUTPUT, self.caller(inputs))

        latest, activation = watcher.latest
        is_activation = output is not None and _same_values(output.tensor, latest)
        return watcher, Sighting(OUTPUT, activation if is_activation else UNKNOWN, output, [])

    def _hidden_layers(self, with_few: list[Sighting], with_more: list[Sighting]) -> list[Layer]:
        """Make a layer of each sighting that has a row for each example."""
        others = {seen.name: seen.values for seen in with_more}
        layers = []
        parameters: list[str] = []  # those of a layer that is left out pass to the next
        for seen in with_few:
            parameters += seen.parameters
            layer = self._layer(seen, others.get(seen.name))
            if layer is not None:
                layers.append(replace(layer, parameters=parameters))
                parameters = []
            elif self.activations:
                self.notes.append(f"{seen.name} is left out, since it has no row for each example.")
            else:
                raise UserError(f"The output of {seen.name} has no row for each example. Name other layers.")
        return layers

    def _layer(self, sighting: Sighting, other: Seen | None) -> Layer | None:
        """Work out a layer from its outputs for few and for more examples, or return None if it has no rows."""
        seen: Seen | None = sighting.values
        if seen is None or other is None:
            return None
        example = _growing_axis(seen.tensor, other.tensor)
        if example is None:
            return None

        if not self._pool or seen.tensor.ndim < 3:
            axes = Axes(example, channel=None, mask_example=None)
            return Layer(sighting.name, seen.tensor.numel() // _FEW, sighting.activation, axes)

        channel = _channel_axis(seen, example)
        axes = Axes(example, channel, mask_example=_growing_axis(seen.real, other.real))
        arranged = seen.tensor.movedim((example, channel), (0, -1))
        if seen.real is not None and arranged.ndim == 3 and axes.mask_for(arranged, seen.real) is None:
            self.notes.append(f"{sighting.name} is pooled over its padding too, since the mask has another length.")

        # A mean stays within the activation's range, but is no function of one pre-activation.
        return Layer(sighting.name, seen.tensor.shape[channel], replace(sighting.activation, function=None), axes)

    def _output_layer(self, output: Sighting, other: Seen | None, sightings: list[Sighting]) -> Layer | None:
        """Make a layer of the output. If the last hidden layer is the same activation, that becomes the output."""
        layer = self._layer(output, other)
        if layer is None:
            return None
        if layer.units > WIDEST_OUTPUT and self.hidden and output.values.tensor.ndim > 2:
            self.notes.append(f"The output is left out, since it has {layer.units:,} units.")
            return None

        if self.hidden and self.hidden[-1].name == sightings[-1].name:
            is_same = _same_values(output.values.tensor, sightings[-1].values.tensor)
            is_same &= output.activation == sightings[-1].activation  # an in-place function may lie between
            are_named_logits = self.ends_in_weights and not self.activations and output.values.tensor.ndim < 3
            if is_same and not are_named_logits:
                last = self.hidden.pop()
                return replace(layer, name=last.name, parameters=last.parameters)
        return layer


def _growing_axis(few: Tensor | None, more: Tensor | None) -> int | None:
    """Return the only axis in which two tensors differ, if it has one place for each example."""
    if few is None or more is None or few.ndim != more.ndim:
        return None
    differing = [axis for axis in range(few.ndim) if few.shape[axis] != more.shape[axis]]
    if len(differing) == 1 and (few.shape[differing[0]], more.shape[differing[0]]) == (_FEW, _MORE):
        return differing[0]
    return None


def _channel_axis(seen: Seen, example: int) -> int:
    """Choose between the first and the last of the other axes, by the last weights that ran."""
    others = [axis for axis in range(seen.tensor.ndim) if axis != example]
    candidates = [others[0], others[-1]] if seen.channels_first else [others[-1], others[0]]
    return next((axis for axis in candidates if seen.tensor.shape[axis] == seen.channels), candidates[0])


def _same_values(first: Tensor, second: Tensor | None) -> bool:
    """Say whether two tensors are one, perhaps in different shapes."""
    return second is not None and first.data_ptr() == second.data_ptr() and first.numel() == second.numel()


def _checked(layer: Layer, rows: Tensor | None, examples: int) -> Tensor:
    """Refuse a layer that is not what it was in the trial runs."""
    if rows is None:
        raise UserError(f"{layer.name} runs for some batches only. Name layers that always run: layers=[...].")
    if rows.shape != (examples, layer.units):
        raise UserError(
            f"{layer.name} had {layer.units} units for each example, and now gives {tuple(rows.shape)} for "
            f"{examples} examples. Keep pool=True, pad all examples to one length, or name other layers."
        )
    return rows
