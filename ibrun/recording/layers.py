"""Finding the axes of a model's layers from trial runs, and then reading the layers from each batch.

``ibrun.models.watching`` says which outputs are hidden layers. The model's output is the last layer.

- The axis of examples is the one that grows from two examples to three. An output without such an axis is no layer.
- The axis of channels is followed from the last convolution, linear map or normalisation. Where it is lost and the
  shape does not tell, an error asks for a ``pool`` function.
- A layer belongs to a decoder if it depends on an input with one of the names in ``_DECODER_INPUTS``.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ibrun.errors import UserError
from ibrun.models.activations import UNKNOWN
from ibrun.models.watching import FEW, MORE, LayerOutput, Watcher, growing_axis, layer_modules
from ibrun.recording.calling import Caller
from ibrun.recording.data import DataSplit, Minibatch, tensors_in
from ibrun.recording.pooling import ModuleLayer, Padding, values_of
from ibrun.recording.undisturbed import device_of, fixed_randomness

LayerChoice = str | nn.Module | Sequence[str | nn.Module] | None
OUTPUT = "output"

_DECODER_INPUTS = ("decoder_input_ids", "decoder_inputs_embeds", "tgt", "trg")
_ROUNDING = 1e-4  # Two runs that differ by more than this share of a layer's largest value computed different things.

# These prefixes name torch's functions with weights, whose results have the channels after the examples, or last.
_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")
_CHANNELS_LAST = ("linear", "addmm", "embedding", "layer_norm", "rms_norm", "multi_head", "lstm", "gru", "rnn_")


class _TrialRun(Watcher):
    """Runs the model once, keeps each layer's whole output, and follows the axis of channels through every function."""

    def __init__(self, caller: Caller, inputs: Any, padding: Padding, **watched: Any) -> None:
        super().__init__(caller.model, keep=self._keep_tensor, **watched)
        self.padding = padding
        self.ends_in_weights = False  # This says that no activation function has run since the last weights.
        self.vocabulary = 0  # This is the size of the first embedding that is used.
        self.tensors: dict[str, Tensor] = {}  # These are the values of the layers and of the output, by name.
        self._channel_axes = WeakTensorKeyDictionary()  # A tensor's axis is None where it could not be followed.
        self._width = 0  # This is the number of channels that the latest weights gave.
        self._widths: dict[str, int] = {}  # This is ``_width`` at each layer.

        with fixed_randomness(device=device_of(caller.model)), padding.watching(caller.model), self.watching():
            returned = caller(inputs)
        del self._keep  # This reference cycle would keep every feature map alive.
        values = self._keep_tensor(OUTPUT, returned)
        latest, activation = self.latest
        self.output = LayerOutput(OUTPUT, activation if _same_values(values, latest) else UNKNOWN, values, [])

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        latest = self.latest
        result = super().__torch_function__(function, types, args, kwargs)
        if self.latest is not latest:
            self.ends_in_weights = False
        if function.__name__ == "embedding" and not self.vocabulary:
            self.vocabulary = max(len(each) for each in tensors_in(args) if each.is_floating_point())

        values = result[0] if isinstance(result, tuple) and result else result
        if not isinstance(values, Tensor):
            return result
        if function.__name__.startswith(_CHANNELS_FIRST + _CHANNELS_LAST):
            self._channel_axes[values] = 1 if function.__name__.startswith(_CHANNELS_FIRST) else values.ndim - 1
            self._width = values.shape[self._channel_axes[values]]
            self.ends_in_weights = True
        else:
            self._channel_axes[values] = self._follow_channels(args, values)
        return result

    def channel_axis(self, layer: LayerOutput, example_axis: int, *, strict: bool) -> int:
        """Return a layer's axis of channels. If it was not followed, it is the one with the latest weights' width.

        With ``strict``, refuse a layer whose shape does not tell.
        """
        followed = self._channel_axes.get(layer.values)
        if followed not in (None, example_axis):
            return followed
        first, *_, last = [axis for axis in range(layer.values.ndim) if axis != example_axis]
        if not self._widths[layer.name]:  # No weights have run, so the layout is that of PyTorch's images.
            return first

        fitting = [axis for axis in (first, last) if layer.values.shape[axis] == self._widths[layer.name]]
        if len(fitting) != 1 and strict:
            raise UserError(
                f"ibrun cannot tell which axis of {layer.name} holds the channels, in its shape "
                f"{tuple(layer.values.shape)}. Name other layers, or give pool= a function, such as "
                "lambda values: values.mean((2, 3))."
            )
        return first if fitting == [first] else last

    def _follow_channels(self, args: tuple[Any, ...], result: Tensor) -> int | None:
        """Find the axis of channels in the result of a function without weights, if its arguments agree on one."""
        axes = set()
        for source in tensors_in(args):
            axis = self._channel_axes.get(source) if isinstance(source, Tensor) else None
            if axis is None:
                continue
            if result is not source and result._base is not None:
                # A view, such as a permutation, keeps the length and the stride of that axis.
                layout = (source.shape[axis], source.stride(axis))
                axes |= {new for new in range(result.ndim) if (result.shape[new], result.stride(new)) == layout}
            elif result.ndim == source.ndim:
                axes.add(axis)
        return axes.pop() if len(axes) == 1 else None

    def _keep_tensor(self, name: str, output: Any) -> Tensor | None:
        values, packed_mask = values_of(output)
        if packed_mask is not None:
            self._channel_axes[values] = 2
        if values is not None:
            self.tensors[name] = values
        self._widths[name] = self._width
        return values


class LayerReader:
    """Finds a model's layers, and reads them. The model must be in evaluation mode, without autograd.

    ``choice``, ``pool`` and ``mask`` are the arguments ``layers``, ``pool`` and ``mask`` of ``ibrun.measure``, and
    ``preactivations`` is that of a ``Watcher``. Remarks for the user are collected in ``notes``.
    """

    def __init__(
        self,
        caller: Caller,
        split: DataSplit,
        choice: LayerChoice,
        pool: bool | str | Callable[..., Tensor],
        mask: Callable[[Any], Any] | None,
        preactivations: bool,
    ) -> None:
        self.caller = caller
        self.pool = pool
        self.notes: list[str] = []
        self._mask = mask
        self._mask_axes: dict[str, int] = {}

        batch = split.trial_batch(FEW)
        patterns = None if choice is None else _patterns(caller.model, choice)
        names = layer_modules(caller.model, lambda: caller.trial(batch), patterns)
        self._watched: dict[str, Any] = {
            "names": names,
            "activations": choice is None,
            "preactivations": preactivations,
        }

        few = self._trial(caller.inputs(batch))
        more = self._trial(caller.inputs(split.trial_batch(MORE)))
        self.ends_in_weights = few.ends_in_weights
        self.vocabulary = few.vocabulary
        self._decoder_layers = self._find_decoder_layers(batch, few)
        for source, found in few.padding.masks.items():
            self._mask_axes[source] = growing_axis(found, more.padding.masks.get(source)) or 0

        # The parameters of a layer that is left out pass to the next layer.
        self.layers: list[ModuleLayer] = []
        parameters: list[str] = []
        for hidden in few.layers:
            parameters += hidden.parameters
            if layer := self._layer(hidden, few, more):
                self.layers.append(replace(layer, parameters=parameters))
                parameters = []
            elif choice is None:
                self.notes.append(f"{hidden.name} is left out, since it has no row for each example.")
            else:
                raise UserError(f"The output of {hidden.name} has no row for each example. Name other layers.")

        self.output = self._layer(few.output, few, more)
        self.output_has_positions = self.output_is_softmax = False
        if self.output is not None:
            self._add_output(self.output, few, are_named=choice is not None)
        if not self.layers:
            raise UserError("The model has no layer or output with a row for each example. Name some: layers=[...].")

        # The last layer has all the remaining parameters, including any that only training mode uses.
        assigned = {name for layer in self.layers for name in layer.parameters}
        self.layers[-1].parameters += [name for name, _ in caller.model.named_parameters() if name not in assigned]

    def keep_only(self, kept: list[ModuleLayer]) -> None:
        """Stop reading the other layers. Their parameters pass to the next kept layer, or else to the last."""
        passed: list[str] = []
        for layer in self.layers:
            passed += layer.parameters
            if layer in kept:
                layer.parameters = passed
                passed = []
        kept[-1].parameters += passed
        self.layers = kept
        self.output = self.output if self.output in kept else None

    def padding(self, inputs: Any) -> Padding:
        """Start to collect the masks of a batch, from inputs that are ready for the model."""
        given = None
        if self._mask is not None:
            masks = self._mask(inputs)
            given = masks if isinstance(masks, Mapping) else {"*": masks}
        return Padding(self.caller.named(inputs), given, self._mask_axes)

    def run(self, batch: Minibatch) -> tuple[Any, Padding]:
        """Run the model on a batch, and return its output and the batch's padding."""
        inputs = self.caller.inputs(batch)
        padding = self.padding(inputs)
        with padding.watching(self.caller.model):
            return self.caller(inputs), padding

    def read(self, batch: Minibatch, layers: list[ModuleLayer]) -> tuple[Any, Padding, list[Tensor]]:
        """Do as ``run`` does, and also return the rows (row, unit) of these layers. No feature map outlives its use."""
        inputs = self.caller.inputs(batch)
        padding = self.padding(inputs)
        hidden = {layer.name: layer for layer in layers if layer is not self.output}

        def pool(name: str, output: Any) -> Tensor | None:
            return hidden[name].rows(output, padding) if name in hidden else None

        watcher = Watcher(self.caller.model, keep=pool, **self._watched)
        with padding.watching(self.caller.model), watcher.watching():
            output = self.caller(inputs)

        found = {each.name: each.values for each in watcher.layers}
        rows = [layer.rows(output, padding) if layer is self.output else found.get(layer.name) for layer in layers]
        return output, padding, list(map(_checked, layers, rows, strict=True))

    def _trial(self, inputs: Any) -> _TrialRun:
        return _TrialRun(self.caller, inputs, self.padding(inputs), **self._watched)

    def _find_decoder_layers(self, batch: Minibatch, trial: _TrialRun) -> set[str]:
        """Name the layers that change when the decoder's input does. A model without a decoder has none."""
        inputs = self.caller.inputs(batch)
        named = self.caller.named(inputs)
        target = next((named[name] for name in _DECODER_INPUTS if isinstance(named.get(name), Tensor)), None)
        if target is None:
            return set()

        target.copy_(target == 0)  # This changes every value, and 0 and 1 are tokens of any vocabulary.
        changed = self._trial(inputs).tensors
        return {name for name, values in trial.tensors.items() if differ(values, changed.get(name, values))}

    def _layer(self, output: LayerOutput, few: _TrialRun, more: _TrialRun) -> ModuleLayer | None:
        """Describe a layer from its output in the trial runs, or return None if it has no row for each example."""
        name, activation, values, _ = output
        example_axis = growing_axis(few.tensors.get(name), more.tensors.get(name))
        if example_axis is None:
            return None
        layer = ModuleLayer(name, activation, values.numel() // FEW, example_axis)
        if not self.pool or values.ndim < 3:
            return layer

        layer.in_decoder = name in self._decoder_layers
        layer.channel_axis = few.channel_axis(output, example_axis, strict=not callable(self.pool))
        layer.positions = tuple(layer.arranged(values).shape[1:-1])
        if callable(self.pool):
            layer.pool = self.pool
            return replace(layer, activation=UNKNOWN, units=layer.rows(values, few.padding).shape[1])

        # An image has no first or last position. A pooled value stays within the activation's range, but is no function
        # of one pre-activation.
        layer.pool = self.pool if isinstance(self.pool, str) and len(layer.positions) == 1 else "mean"
        return replace(layer, activation=replace(activation, function=None), units=values.shape[layer.channel_axis])

    def _add_output(self, layer: ModuleLayer, trial: _TrialRun, *, are_named: bool) -> None:
        """Make the output the last layer. It replaces the last hidden layer if the two are the same activation."""
        _, activation, values, _ = trial.output
        self.output_has_positions = values.ndim > 2
        if values.is_floating_point() and values.min() >= 0:
            totals = values.sum(layer.channel_axis, dtype=torch.float32)
            self.output_is_softmax = bool((totals - 1).abs().max() < 0.01)

        if self.layers and self.layers[-1].name == trial.layers[-1].name:
            # The activations differ if an in-place function has run in between.
            is_same = _same_values(values, trial.layers[-1].values) and activation == trial.layers[-1].activation
            are_named_logits = are_named and self.ends_in_weights and not self.output_has_positions
            if is_same and not are_named_logits:
                last = self.layers.pop()
                layer.name, layer.parameters = last.name, last.parameters
        self.layers.append(layer)


def differ(first: Tensor, second: Tensor) -> bool:
    """Say whether the values of a layer in two runs differ by more than rounding."""
    if first.shape != second.shape:
        return True
    return bool((first.float() - second.float()).abs_().max() > _ROUNDING * first.abs().max())


def _patterns(model: nn.Module, choice: Any) -> list[str]:
    """Turn a user's choice of layers into a list of names and patterns."""
    is_one = isinstance(choice, str | nn.Module) and not isinstance(choice, nn.ModuleList)
    name_of = {id(module): name for name, module in model.named_modules()}
    patterns = [name_of.get(id(item), item) for item in ([choice] if is_one else choice)]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise UserError('layers must list modules of the model, or their names, as in ["layer1", "blocks.*"].')
    return patterns


def _same_values(first: Tensor | None, second: Tensor | None) -> bool:
    """Say whether two tensors share all their memory, perhaps in different shapes."""
    if first is None or second is None:
        return False
    return first.data_ptr() == second.data_ptr() and first.numel() == second.numel()


def _checked(layer: ModuleLayer, rows: Tensor | None) -> Tensor:
    """Return a layer's rows, or refuse a layer that is missing or has another width than in the trial runs."""
    if rows is None:
        raise UserError(f"{layer.name} runs for some batches only. Name layers that always run: layers=[...].")
    if rows.shape[1] != layer.units:
        raise UserError(
            f"{layer.name} had {layer.units} units for each example, and now has {rows.shape[1]}. "
            "Keep pool=True, pad all examples to one length, or name other layers."
        )
    return rows
