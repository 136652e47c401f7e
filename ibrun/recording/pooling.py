"""Turning a layer's output into rows as soon as it appears: one for each example, or one for each position."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from ibrun.errors import UserError, explain
from ibrun.options.user_code import signature_of
from ibrun.recording.calling import main_tensor

# Finding which positions of a batch of sequences are padding.

# A user's function from a batch's inputs to a mask (example, position), which is true where there is no padding. It
# may also return a dict of masks, whose keys are patterns of layer names.
Mask = Callable[[Any], Any]

# The usual names of the inputs that are masks. Hugging Face marks the real positions, and PyTorch marks the padding.
_MASKS = ("attention_mask", "src_key_padding_mask", "key_padding_mask", "padding_mask")
_DECODER_MASKS = ("decoder_attention_mask", "tgt_key_padding_mask")

# Where a layer's mask may come from. It takes the first of these that has its shape.
_SOURCES = ("inputs", "self-attention", "inner module", "embedding")
_DECODER_SOURCES = ("decoder inputs", "self-attention")


def named_mask(named: Mapping[str, Any], names: Sequence[str] = _MASKS) -> Tensor | None:
    """Return the real positions according to the first of these names that is among a model's named inputs."""
    for name in names:
        if hasattr(named.get(name), "shape"):
            values = torch.as_tensor(named[name])
            return values == 0 if name.endswith("padding_mask") else values != 0
    return None


class Padding:
    """Collects the masks of one batch, from its inputs and from what the model does with them.

    Args:
        inputs: The batch's inputs, as the model gets them.
        named: The same inputs by name.
        mask: The user's function. If there is one, no other mask is used.
        example_axes: The axis of examples in the mask from each source. It is 0 for any other source.
    """

    def __init__(self, inputs: Any, named: dict[str, Any], mask: Mask | None, example_axes: dict[str, int]) -> None:
        self._is_given = mask is not None
        self._example_axes = example_axes

        self.masks: dict[str, Tensor | None]  # by source, or by the user's pattern
        if mask is None:
            self.masks = {"inputs": named_mask(named), "decoder inputs": named_mask(named, _DECODER_MASKS)}
        else:
            given = mask(inputs)
            by_pattern = given if isinstance(given, Mapping) else {"*": given}
            self.masks = {key: None if each is None else torch.as_tensor(each) != 0 for key, each in by_pattern.items()}

    def find(self, layer: str, in_decoder: bool, shape: Sequence[int]) -> Tensor | None:
        """Return the real positions of a layer with this shape (example, position...), or None if no mask fits."""
        return next((mask for mask in self._candidates(layer, in_decoder) if mask.shape == tuple(shape)), None)

    def real_positions(self, layer: str, in_decoder: bool, shape: Sequence[int]) -> Tensor | None:
        """Do as ``find`` does, but refuse a sequence whose padding is unknown, though the batch has some."""
        real = self.find(layer, in_decoder, shape)
        is_sequence = len(shape) == 2 and shape[1] > 1
        if real is not None or not is_sequence:
            return real

        for mask in self._candidates(layer, in_decoder):
            if mask.ndim == 2 and not mask.all():
                raise UserError(
                    f"The batch is padded, but its mask of shape {tuple(mask.shape)} does not fit the {shape[1]} "
                    f"positions of {layer}. Name other layers, or give mask= a function of the inputs that returns "
                    f'masks by layer, as in {{"{layer}": its_mask, "*": other_mask}}. None means no padding.'
                )
        return None

    def _candidates(self, layer: str, in_decoder: bool) -> list[Tensor]:
        """List the masks that may be a layer's, with the examples first."""
        sources: Sequence[str] = _DECODER_SOURCES if in_decoder else _SOURCES
        if self._is_given:
            sources = [pattern for pattern in self.masks if fnmatchcase(layer, pattern)][:1]

        candidates = []
        for source in sources:
            mask = self.masks.get(source)
            if mask is not None:
                candidates.append(mask.movedim(self._example_axes.get(source, 0), 0))
        return candidates

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """Collect the masks that the model's own modules are given, while the block runs."""
        with ExitStack() as stack:
            for module in [] if self._is_given else model.modules():
                if isinstance(module, nn.Embedding) and module.padding_idx is not None:
                    stack.enter_context(module.register_forward_pre_hook(self._see_tokens))
                elif isinstance(module, nn.MultiheadAttention):
                    stack.enter_context(module.register_forward_pre_hook(self._see_attention, with_kwargs=True))
                elif self.masks["inputs"] is not None:
                    stack.enter_context(module.register_forward_pre_hook(self._see_arguments, with_kwargs=True))
            yield

    def _see_tokens(self, embedding: Any, args: tuple[Any, ...]) -> None:
        """Take a mask from the first tokens that are looked up. Later ones may be their positions or types."""
        if args:
            self.masks.setdefault("embedding", args[0] != embedding.padding_idx)

    def _see_attention(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Take a mask from the keys that the latest self-attention is told to ignore."""
        if len(args) > 1 and args[0] is args[1]:
            self.masks["self-attention"] = named_mask(kwargs)

    def _see_arguments(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Take the first mask that the model has resized, as it does after adding a prompt or downsampling audio."""
        mask = kwargs.get("attention_mask")
        original = self.masks["inputs"]
        assert original is not None
        if isinstance(mask, Tensor) and mask.ndim == 2 and mask.shape != original.shape:
            self.masks.setdefault("inner module", mask != 0)


FLATTEN = "flatten"  # each value of an example is a unit
EACH_POSITION = "each position"  # nothing is pooled, and each position is a row


def unpacked(values: Tensor | PackedSequence) -> tuple[Tensor, Tensor | None]:
    """Return a layer's values as a tensor. For a packed sequence, also return the mask of its real positions."""
    if isinstance(values, Tensor):
        return values, None
    padded, lengths = pad_packed_sequence(values, batch_first=True)
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


@dataclass(frozen=True)
class Pooling:
    """How one layer's output becomes rows. Its axes other than those of the examples and channels are positions."""

    method: str | Callable[..., Tensor]  # FLATTEN, EACH_POSITION, "mean", "first", "last" or a user's function
    example_axis: int
    channel_axis: int = -1
    in_decoder: bool = False  # the positions are those of an encoder-decoder model's target, and not of its source

    def arranged(self, values: Tensor) -> Tensor:
        """Return a view of values that have positions as (example, position..., channel)."""
        return values.movedim((self.example_axis, self.channel_axis), (0, -1))

    def rows(self, name: str, output: Any, padding: Padding) -> Tensor | None:
        """Return a new tensor (row, unit) from the output of the layer with this name, on the output's device."""
        found = main_tensor(output)
        if found is None:
            return None
        values, real = unpacked(found)
        if self.method == FLATTEN:
            values = torch.atleast_1d(values).movedim(self.example_axis, 0)
            return values.reshape(len(values), -1).clone()

        arranged = self.arranged(values)
        if self.method == EACH_POSITION:
            return arranged.flatten(0, -2).clone()

        if real is None:
            real = padding.real_positions(name, self.in_decoder, arranged.shape[:-1])
        if real is None and self.method == "mean":
            return arranged.mean(tuple(range(1, arranged.ndim - 1)), dtype=torch.float32)

        real = torch.ones(arranged.shape[:-1], dtype=torch.bool) if real is None else real
        real = real.to(values.device)
        if callable(self.method):
            return _call_pool(self.method, name, values.movedim(self.example_axis, 0), real)
        return _masked_pool(self.method, arranged.flatten(1, -2), real.flatten(1))


def _masked_pool(method: str, values: Tensor, real: Tensor) -> Tensor:
    """Pool values (example, position, channel) over the real positions, by their mean, the first or the last."""
    if method == "mean":
        total = values.masked_fill(~real[..., None], 0).sum(1, dtype=torch.float32)
        return total / real.sum(1, keepdim=True).clamp(min=1)

    # argmax finds the first of several largest values, and the count of real positions peaks at the last real one.
    counts = real.long() if method == "first" else real.cumsum(1)
    return values[torch.arange(len(values), device=values.device), counts.argmax(1)]


def _call_pool(function: Callable[..., Tensor], name: str, values: Tensor, real: Tensor) -> Tensor:
    """Call a user's ``pool(values)``, or ``pool(values, mask)`` if it has a second parameter."""
    try:
        parameters = signature_of(getattr(function, "forward", function)).parameters.values()
        required = [each for each in parameters if each.default is each.empty or each.name == "mask"]
        pooled = function(values.clone(), real) if len(required) > 1 else function(values.clone())
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        raise UserError(
            f"pool fails on {name} ({explain(error)}). It is given values of shape {tuple(values.shape)}, and if it "
            f"has a second parameter, a mask of shape {tuple(real.shape)}."
        ) from error

    if not isinstance(pooled, Tensor) or pooled.shape[:1] != values.shape[:1]:
        raise UserError(f"pool must return a tensor with a row for each example, but for {name} it does not.")
    return pooled.reshape(len(pooled), -1).clone()
