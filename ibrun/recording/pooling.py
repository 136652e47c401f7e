"""Pooling a layer's output into rows as soon as it appears, so that memory grows with channels and not with images.

A mask is true at the positions of a sequence that are no padding. A packed sequence brings its own. Any other layer
takes the first of these masks that has its length:

1. an input with one of the names in ``_MASKS``;
2. the keys that the latest ``nn.MultiheadAttention`` ignored in self-attention;
3. a resized ``attention_mask`` that the model passes to one of its modules, as with prompt tuning;
4. an embedding's ``padding_idx``.

A decoder's layer takes an input named in ``_DECODER_MASKS``, or else the second of these. If a batch is padded and no
mask fits, as in wav2vec2's convolutions, an error asks for the user's ``mask`` function, which replaces all of these.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from ibrun.errors import UserError, explain
from ibrun.models.activations import Activation
from ibrun.options.user_code import signature_of
from ibrun.recording.calling import main_tensor

# Hugging Face's masks mark the real positions, and PyTorch's mark the padding.
_MASKS = ("attention_mask", "src_key_padding_mask", "key_padding_mask", "padding_mask")
_DECODER_MASKS = ("decoder_attention_mask", "tgt_key_padding_mask")

_SOURCES = ("inputs", "self-attention", "inner module", "embedding")
_DECODER_SOURCES = ("decoder inputs", "self-attention")

FLATTEN = "flatten"  # Each value of an example is a unit.
EACH_POSITION = "each position"  # Nothing is pooled, and each position is a row.


def named_mask(named: Mapping[str, Any], names: Sequence[str] = _MASKS) -> Tensor | None:
    """Return the mask from the first of these names that is among a model's named inputs."""
    for name in names:
        if hasattr(named.get(name), "shape"):
            values = torch.as_tensor(named[name])
            return values == 0 if name.endswith("padding_mask") else values != 0
    return None


class Padding:
    """Collects the masks of one batch, from its inputs and from what the model does with them.

    Args:
        named: The batch's inputs by name.
        given: The user's masks, by patterns of layer names. Unless this is None, no other mask is used.
        example_axes: The axis of examples in the mask from each source. It is 0 for any other source.
    """

    def __init__(self, named: Mapping[str, Any], given: Mapping[str, Any] | None, example_axes: dict[str, int]) -> None:
        self._is_given = given is not None
        self._example_axes = example_axes
        if given is None:
            self.masks = {"inputs": named_mask(named), "decoder inputs": named_mask(named, _DECODER_MASKS)}
        else:
            self.masks = {key: None if each is None else torch.as_tensor(each) != 0 for key, each in given.items()}

    def mask_of(self, layer: ModuleLayer, shape: Sequence[int], *, strict: bool = True) -> Tensor | None:
        """Return the mask of a layer whose values have this shape (example, position...), or None if none fits.

        With ``strict``, refuse a sequence that no mask fits although the batch is padded.
        """
        sources: Sequence[str] = _DECODER_SOURCES if layer.in_decoder else _SOURCES
        if self._is_given:
            sources = [pattern for pattern in self.masks if fnmatchcase(layer.name, pattern)][:1]

        unfitting = []
        for source in sources:
            if (mask := self.masks.get(source)) is not None:
                mask = mask.movedim(self._example_axes.get(source, 0), 0)
                if mask.shape == tuple(shape):
                    return mask
                if mask.ndim == 2 and not mask.all():
                    unfitting.append(tuple(mask.shape))

        if strict and unfitting and len(shape) == 2 and shape[1] > 1:
            raise UserError(
                f"The batch is padded, but its mask of shape {unfitting[0]} does not fit the {shape[1]} "
                f"positions of {layer.name}. Name other layers, or give mask= a function of the inputs that returns "
                f'masks by layer, as in {{"{layer.name}": its_mask, "*": other_mask}}. None means no padding.'
            )
        return None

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
        """Take a mask from the first embedding that is looked up. Later ones may embed positions or token types."""
        if args:
            self.masks.setdefault("embedding", args[0] != embedding.padding_idx)

    def _see_attention(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Take a mask from the keys that the latest self-attention is told to ignore."""
        if len(args) > 1 and args[0] is args[1]:
            self.masks["self-attention"] = named_mask(kwargs)

    def _see_arguments(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Take the first mask that the model has resized, as it does after adding a prompt or downsampling audio."""
        mask, original = kwargs.get("attention_mask"), self.masks["inputs"]
        if isinstance(mask, Tensor) and original is not None and mask.ndim == 2 and mask.shape != original.shape:
            self.masks.setdefault("inner module", mask != 0)


def values_of(output: Any) -> tuple[Any, Tensor | None]:
    """Return the main tensor of a module's output, or None. For a packed sequence, also return its mask."""
    values = main_tensor(output)
    if not isinstance(values, PackedSequence):
        return values, None
    padded, lengths = pad_packed_sequence(values, batch_first=True)
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


@dataclass(eq=False)
class ModuleLayer:
    """A layer of a user's model, and how its output becomes rows. Any axis but examples and channels is a position."""

    name: str
    activation: Activation
    units: int  # after pooling
    example_axis: int
    pool: str | Callable[..., Tensor] = FLATTEN  # Or it is EACH_POSITION, "mean", "first", "last" or a function.
    channel_axis: int = -1
    positions: tuple[int, ...] = ()  # This is their shape in the trial runs.
    in_decoder: bool = False  # The positions are those of an encoder-decoder model's target, and not of its source.
    parameters: list[str] = field(default_factory=list)

    def arranged(self, values: Tensor) -> Tensor:
        """Return a view (example, position..., channel) of values that have positions."""
        return values.movedim((self.example_axis, self.channel_axis), (0, -1))

    def rows(self, output: Any, padding: Padding) -> Any:
        """Pool the layer's output into a new tensor (row, unit) on its device, or return None if it has no tensor."""
        values, mask = values_of(output)
        if values is None:
            return None
        if self.pool == FLATTEN:
            values = torch.atleast_1d(values).movedim(self.example_axis, 0)
            return values.reshape(len(values), -1).clone()

        arranged = self.arranged(values)
        if self.pool == EACH_POSITION:
            return arranged.flatten(0, -2).clone()

        if mask is None:
            mask = padding.mask_of(self, arranged.shape[:-1])
        if mask is None and self.pool == "mean":
            return arranged.mean(tuple(range(1, arranged.ndim - 1)), dtype=torch.float32)

        mask = arranged.new_ones(arranged.shape[:-1], dtype=torch.bool) if mask is None else mask.to(values.device)
        if callable(self.pool):
            return _call_pool(self.pool, self.name, values.movedim(self.example_axis, 0), mask)
        return _masked_pool(self.pool, arranged.flatten(1, -2), mask.flatten(1))


def _masked_pool(method: str, values: Tensor, mask: Tensor) -> Tensor:
    """Pool values (example, position, channel) over the real positions, by their mean, the first or the last."""
    if method == "mean":
        total = values.masked_fill(~mask[..., None], 0).sum(1, dtype=torch.float32)
        return total / mask.sum(1, keepdim=True).clamp(min=1)

    # argmax finds the first of several largest values, and the count of real positions peaks at the last real one.
    counts = mask.long() if method == "first" else mask.cumsum(1)
    return values[torch.arange(len(values), device=values.device), counts.argmax(1)]


def _call_pool(function: Callable[..., Tensor], name: str, values: Tensor, mask: Tensor) -> Tensor:
    """Call a user's ``pool(values)``, or ``pool(values, mask)`` if it has a second parameter."""
    try:
        parameters = signature_of(getattr(function, "forward", function)).parameters.values()
        required = [each for each in parameters if each.default is each.empty or each.name == "mask"]
        pooled = function(values.clone(), mask) if len(required) > 1 else function(values.clone())
    except (TypeError, ValueError, RuntimeError, IndexError) as error:
        raise UserError(
            f"pool fails on {name} ({explain(error)}). It is given values of shape {tuple(values.shape)}, and if it "
            f"has a second parameter, a mask of shape {tuple(mask.shape)}."
        ) from error

    if not isinstance(pooled, Tensor) or pooled.shape[:1] != values.shape[:1]:
        raise UserError(f"pool must return a tensor with a row for each example, but for {name} it does not.")
    return pooled.reshape(len(pooled), -1).clone()
