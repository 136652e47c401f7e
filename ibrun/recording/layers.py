"""Deciding from trial runs which layers a model has, and then reading them from each batch.

A module's output does not say which of its axes runs over the examples. So the model runs on two examples and on three,
and that axis is the one that grows. An output without such an axis is no layer.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ibrun.errors import UserError
from ibrun.models.activations import UNKNOWN, Activation
from ibrun.models.watching import Sighting, find_blocks, matching_modules
from ibrun.recording.arguments import Arguments, LayerChoice, Notes
from ibrun.recording.calling import Caller, device_of
from ibrun.recording.examples import Batch, Examples
from ibrun.recording.pooling import FLATTEN, Padding, Pooling
from ibrun.recording.undisturbed import fixed_randomness
from ibrun.recording.watchers import PoolingWatcher, TrialOutput, TrialWatcher

# Naming the modules whose outputs are layers, where a user chooses them or a model has no activation function.


def chosen_names(model: nn.Module, choice: LayerChoice) -> list[str]:
    """Name the modules that a user chose by name, by pattern or as objects."""
    is_one = isinstance(choice, str | nn.Module) and not isinstance(choice, nn.ModuleList)
    items: Any = [choice] if is_one else choice
    name_of = {module: name for name, module in model.named_modules()}

    patterns = []
    for item in items:
        if isinstance(item, str):
            patterns.append(item)
        elif isinstance(item, nn.Module) and item in name_of:
            patterns.append(name_of[item])
        else:
            raise UserError('layers must list modules of the model, or their names, as in ["layer1", "blocks.*"].')
    return sorted(matching_modules(model, patterns))


def check_all_ran(names: list[str], sightings: list[Sighting]) -> None:
    """Refuse a chosen module that the model does not call."""
    ran = {seen.name for seen in sightings}
    for name in names:
        if name not in ran:
            raise UserError(f'The model never calls {name}. Leave it out, or if it is a list, name "{name}.*".')


def owners_of_matrices(model: nn.Module, parameters: list[str]) -> list[str]:
    """Name the modules that hold the weight matrices among these parameters, in their order."""
    owners = [name.rpartition(".")[0] for name in parameters if model.get_parameter(name).ndim > 1]
    return [name for name in dict.fromkeys(owners) if name]


OUTPUT = "output"
FEW = 2  # examples in one trial run
MORE = 3  # examples in the other

_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "tgt", "trg")  # the usual names of a decoder's input
_ROUNDING = 1e-4  # of a layer's largest value; two runs that differ by more than this have computed different things


@dataclass
class Layer:
    """A layer of a user's model."""

    name: str
    units: int  # after pooling
    activation: Activation
    pooling: Pooling
    positions: tuple[int, ...] = ()  # their shape in the trial runs
    parameters: list[str] = field(default_factory=list)  # the names of those that were first used since the last


class Reading(NamedTuple):
    """What one batch showed."""

    output: Any  # as the model returned it
    padding: Padding
    hidden: list[Tensor]  # (row, unit) for each hidden layer


class _Trial(NamedTuple):
    """What a trial run showed."""

    watcher: TrialWatcher
    output: Sighting
    padding: Padding

    def tensors(self) -> dict[str, Tensor]:
        """Return the values of each layer and of the output, by name."""
        return {seen.name: seen.values.tensor for seen in [*self.watcher.sightings, self.output] if seen.values}


class LayerReader:
    """Finds a model's layers, and reads them. The model must be in evaluation mode, without autograd."""

    def __init__(
        self, caller: Caller, examples: Examples, arguments: Arguments, notes: Notes, preactivations: bool
    ) -> None:
        choice = arguments.layers
        self.caller = caller
        self._arguments = arguments
        self._are_named = choice is not None
        self._watched = {"activations": choice is None, "preactivations": preactivations}
        self._mask_axes: dict[str, int] = {}

        few = examples.copies(FEW)
        if choice is None:
            self._names = find_blocks(caller.model, lambda: caller(caller.inputs(few)))
        else:
            self._names = chosen_names(caller.model, choice)
        trial = self._trial(caller.inputs(few))

        # A network without any activation function still has the outputs of its linear maps.
        if choice is None and not trial.watcher.sightings:
            self._names = owners_of_matrices(caller.model, trial.watcher.unassigned)[:-1]
            trial = self._trial(caller.inputs(few))
        if choice is not None:
            check_all_ran(self._names, trial.watcher.sightings)

        self.ends_in_weights = trial.watcher.ends_in_weights
        self.vocabulary = trial.watcher.vocabulary
        self._decoder_layers = self._find_decoder_layers(few, trial)
        self._example_axes = self._find_example_axes(trial, self._trial(caller.inputs(examples.copies(MORE))))
        self.hidden = self._hidden_layers(trial, notes)
        self.output = self._output_layer(trial)
        if not self.layers:
            raise UserError("The model has no layer or output with a row for each example. Name some: layers=[...].")

        self.output_axes = 0  # the number of the output's axes, if it is a layer
        self.output_is_softmax = False
        if self.output is not None:
            values = trial.output.values.tensor
            self.output_axes = values.ndim
            self.output_is_softmax = _is_softmax(values, self.output.pooling.channel_axis)

        # The last layer has all the remaining parameters, including any that only training mode uses.
        assigned = {name for layer in self.layers for name in layer.parameters}
        self.layers[-1].parameters += [name for name, _ in caller.model.named_parameters() if name not in assigned]

    @property
    def layers(self) -> list[Layer]:
        """The hidden layers, then the output if it is one."""
        return [*self.hidden, self.output] if self.output else self.hidden

    def keep_only(self, kept: list[Layer]) -> None:
        """Stop reading the other layers. Their parameters pass to the next kept layer, or else to the last."""
        passed: list[str] = []
        for layer in self.layers:
            passed += layer.parameters
            if layer in kept:
                layer.parameters = passed
                passed = []
        kept[-1].parameters += passed
        self.hidden = [layer for layer in self.hidden if layer in kept]
        self.output = self.output if self.output in kept else None

    def padding(self, inputs: Any) -> Padding:
        """Start to collect the masks of a batch, from inputs that are ready for the model."""
        return Padding(inputs, self.caller.named(inputs), self._arguments.mask, self._mask_axes)

    def run(self, batch: Batch) -> Reading:
        """Run the model on a batch, without reading its hidden layers."""
        inputs = self.caller.inputs(batch)
        padding = self.padding(inputs)
        with padding.watching(self.caller.model):
            return Reading(self.caller(inputs), padding, hidden=[])

    def read(self, batch: Batch) -> Reading:
        """Run the model on a batch, and read its hidden layers."""
        inputs = self.caller.inputs(batch)
        padding = self.padding(inputs)
        poolings = {layer.name: layer.pooling for layer in self.hidden}
        watcher = PoolingWatcher(self.caller.model, self._names, padding, poolings, **self._watched)
        with padding.watching(self.caller.model), watcher.watching():
            output = self.caller(inputs)

        found = {seen.name: seen.values for seen in watcher.sightings}
        return Reading(output, padding, [_checked(layer, found.get(layer.name)) for layer in self.hidden])

    def output_rows(self, reading: Reading) -> list[Tensor]:
        """Return a list with the output's rows (row, unit), or an empty one if the output is no layer."""
        if self.output is None:
            return []
        return [_checked(self.output, self.output.pooling.rows(self.output.name, reading.output, reading.padding))]

    def _trial(self, inputs: Any) -> _Trial:
        """Run the model, and keep all that was seen inside it and at its output."""
        padding = self.padding(inputs)
        watcher = TrialWatcher(self.caller.model, self._names, **self._watched)
        with fixed_randomness(device=device_of(self.caller.model)):
            with padding.watching(self.caller.model), watcher.watching():
                returned = self.caller(inputs)
            output = watcher.keep(OUTPUT, returned)

        latest, activation = watcher.latest
        is_activation = output is not None and _same_values(output.tensor, latest)
        return _Trial(watcher, Sighting(OUTPUT, activation if is_activation else UNKNOWN, output, []), padding)

    def _find_decoder_layers(self, batch: Batch, trial: _Trial) -> set[str]:
        """Name the layers that change when the decoder's input does. A model without a decoder has none."""
        inputs = self.caller.inputs(batch)
        named = self.caller.named(inputs)
        target = next((named[name] for name in _DECODER_INPUTS if isinstance(named.get(name), Tensor)), None)
        if target is None:
            return set()

        target.copy_(target == 0)  # this changes every value, and 0 and 1 are tokens of any vocabulary
        changed = self._trial(inputs).tensors()
        return {name for name, values in trial.tensors().items() if differ(values, changed.get(name, values))}

    def _find_example_axes(self, few: _Trial, more: _Trial) -> dict[str, int | None]:
        """Return the axis of examples of each layer, and note that of each mask."""
        for source, mask in few.padding.masks.items():
            self._mask_axes[source] = growing_axis(mask, more.padding.masks.get(source)) or 0
        larger = more.tensors()
        return {name: growing_axis(values, larger.get(name)) for name, values in few.tensors().items()}

    def _hidden_layers(self, trial: _Trial, notes: Notes) -> list[Layer]:
        """Make a layer of each watched output that has a row for each example."""
        layers = []
        parameters: list[str] = []  # those of a layer that is left out pass to the next
        for seen in trial.watcher.sightings:
            parameters += seen.parameters
            layer = self._layer(seen, trial)
            if layer is not None:
                layers.append(replace(layer, parameters=parameters))
                parameters = []
            elif self._are_named:
                raise UserError(f"The output of {seen.name} has no row for each example. Name other layers.")
            else:
                notes.add(f"{seen.name} is left out, since it has no row for each example.")
        return layers

    def _layer(self, sighting: Sighting, trial: _Trial) -> Layer | None:
        """Work out a layer from its output in a trial run, or return None if it has no row for each example."""
        name = sighting.name
        example_axis = self._example_axes.get(name)
        if example_axis is None:
            return None

        values = sighting.values.tensor
        pool = self._arguments.pool
        if not pool or values.ndim < 3:
            return Layer(name, values.numel() // FEW, sighting.activation, Pooling(FLATTEN, example_axis))

        channel_axis = trial.watcher.channel_axes.get(values)
        if channel_axis in (None, example_axis):
            channel_axis = _channel_axis_by_length(name, sighting.values, example_axis, may_ask=not callable(pool))
        pooling = Pooling("mean", example_axis, channel_axis, in_decoder=name in self._decoder_layers)
        *positions, units = pooling.arranged(values).shape[1:]

        # A pooled value stays within the activation's range, but is no function of one pre-activation.
        activation = replace(sighting.activation, function=None)
        if callable(pool):
            pooling = replace(pooling, method=pool)
            rows = pooling.rows(name, values, trial.padding)
            assert rows is not None
            units = rows.shape[1]
            activation = UNKNOWN
        elif isinstance(pool, str) and len(positions) == 1:  # an image has no first or last position
            pooling = replace(pooling, method=pool)
        return Layer(name, units, activation, pooling, tuple(positions))

    def _output_layer(self, trial: _Trial) -> Layer | None:
        """Make a layer of the output. If the last hidden layer is the same activation, that becomes the output."""
        output = trial.output
        sightings = trial.watcher.sightings
        layer = self._layer(output, trial)
        if layer is not None and self.hidden and self.hidden[-1].name == sightings[-1].name:
            is_same = _same_values(output.values.tensor, sightings[-1].values.tensor)
            is_same &= output.activation == sightings[-1].activation  # an in-place function may lie between
            are_named_logits = self.ends_in_weights and self._are_named and output.values.tensor.ndim < 3
            if is_same and not are_named_logits:
                last = self.hidden.pop()
                return replace(layer, name=last.name, parameters=last.parameters)
        return layer


def growing_axis(few: Any, more: Any) -> int | None:
    """Return the only axis in which the tensors of two trial runs differ, if it has one place for each example."""
    if few is None or more is None or few.ndim != more.ndim:
        return None
    differing = [axis for axis in range(few.ndim) if few.shape[axis] != more.shape[axis]]
    if len(differing) == 1 and (few.shape[differing[0]], more.shape[differing[0]]) == (FEW, MORE):
        return differing[0]
    return None


def differ(first: Tensor, second: Tensor) -> bool:
    """Say whether the values of a layer in two runs differ by more than rounding."""
    if first.shape != second.shape:
        return True
    return bool((first.float() - second.float()).abs_().max() > _ROUNDING * first.abs().max())


def _channel_axis_by_length(name: str, output: TrialOutput, example_axis: int, may_ask: bool) -> int:
    """Find the axis of channels where it could not be followed: it is as long as the last weights are wide."""
    others = [axis for axis in range(output.tensor.ndim) if axis != example_axis]
    if not output.channels:  # no weights have run, so the layout is that of PyTorch's images
        return others[0]

    fitting = [axis for axis in (others[0], others[-1]) if output.tensor.shape[axis] == output.channels]
    if len(fitting) == 1:
        return fitting[0]
    if may_ask:
        raise UserError(
            f"ibrun cannot tell which axis of {name} holds the channels, in its shape {tuple(output.tensor.shape)}. "
            "Name other layers, or give pool= a function, such as lambda values: values.mean((2, 3))."
        )
    return others[-1]


def _is_softmax(values: Tensor, class_axis: int) -> bool:
    """Say whether values are probabilities that sum to 1 along an axis."""
    if not values.is_floating_point() or values.min() < 0:
        return False
    return bool((values.sum(class_axis, dtype=torch.float32) - 1).abs().max() < 0.01)


def _same_values(first: Tensor, second: Tensor | None) -> bool:
    """Say whether two tensors are one, perhaps in different shapes."""
    return second is not None and first.data_ptr() == second.data_ptr() and first.numel() == second.numel()


def _checked(layer: Layer, rows: Tensor | None) -> Tensor:
    """Refuse a layer that is not what it was in the trial runs."""
    if rows is None:
        raise UserError(f"{layer.name} runs for some batches only. Name layers that always run: layers=[...].")
    if rows.shape[1] != layer.units:
        raise UserError(
            f"{layer.name} had {layer.units} units for each example, and now has {rows.shape[1]}. "
            "Keep pool=True, pad all examples to one length, or name other layers."
        )
    return rows
