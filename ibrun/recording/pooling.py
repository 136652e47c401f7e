"""Reducing a layer's output to one short row for each example, as soon as it appears."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

Mask = Callable[[Any], Tensor]  # from a batch's inputs to (example, position), which is true where there is no padding

_TRUE_FOR_PADDING = ("src_key_padding_mask", "key_padding_mask", "padding_mask")  # PyTorch's own convention


class Padding:
    """Knows which positions of one batch of sequences are real, from its inputs or from what the model does."""

    def __init__(self, given: Tensor | None) -> None:
        self._given = given
        self._seen: Tensor | None = None

    @staticmethod
    def of_inputs(inputs: Any, named: dict[str, Any], mask: Mask | None) -> "Padding":
        """Use the user's function, or else a mask among the ``named`` inputs."""
        if mask is not None:
            return Padding(torch.as_tensor(mask(inputs)) != 0)
        if isinstance(named.get("attention_mask"), Tensor):
            return Padding(named["attention_mask"] != 0)
        for name in _TRUE_FOR_PADDING:
            if isinstance(named.get(name), Tensor):
                return Padding(named[name] == 0)
        return Padding(None)

    @property
    def real(self) -> Tensor | None:
        """True at each position that is no padding, or None if nothing is known of any."""
        return self._seen if self._given is None else self._given

    @contextmanager
    def watching(self, model: nn.Module) -> Iterator[None]:
        """Learn of padding from the model's embeddings and self-attention, while the block runs."""
        with ExitStack() as stack:
            for module in model.modules():
                if isinstance(module, nn.Embedding) and module.padding_idx is not None:
                    stack.enter_context(module.register_forward_pre_hook(self._see_tokens))
                elif isinstance(module, nn.MultiheadAttention):
                    stack.enter_context(module.register_forward_pre_hook(self._see_attention, with_kwargs=True))
            yield

    def _see_tokens(self, embedding: Any, args: tuple[Any, ...]) -> None:
        """Take the padding from the first tokens that are looked up. Later ones may be their positions or types."""
        if args and self._seen is None:
            self._seen = args[0] != embedding.padding_idx

    def _see_attention(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Take the padding from the keys that self-attention is told to ignore."""
        is_self_attention = len(args) > 1 and args[0] is args[1]
        if is_self_attention and kwargs.get("key_padding_mask") is not None:
            self._seen = kwargs["key_padding_mask"] == 0


def unpacked(values: Tensor | PackedSequence, real: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return a layer's values and the mask of their real positions. A packed sequence brings its own."""
    if isinstance(values, Tensor):
        return values, real
    padded, lengths = pad_packed_sequence(values, batch_first=True)
    return padded, torch.arange(padded.shape[1]) < lengths[:, None]


@dataclass(frozen=True)
class Axes:
    """What the axes of a layer's output mean. All others are positions, in an image or a sequence."""

    example: int
    channel: int | None  # None if the output is only flattened
    mask_example: int | None  # the axis of examples in the mask of real positions

    def rows(self, values: Tensor, real: Tensor | None) -> Tensor:
        """Return (example, unit) in float32 on the CPU: each channel's mean over the real positions."""
        if self.channel is None:
            values = values.movedim(self.example, 0)
            return values.reshape(len(values), -1).to("cpu", torch.float32, copy=True)

        values = values.movedim((self.example, self.channel), (0, -1))
        positions = tuple(range(1, values.ndim - 1))
        real = self.mask_for(values, real)
        if real is None:
            return values.mean(positions, dtype=torch.float32).cpu()

        real = real.to(values.device).unsqueeze(-1)
        total = values.masked_fill(~real, 0).sum(positions, dtype=torch.float32)
        return (total / real.sum(positions).clamp(min=1)).cpu()

    def mask_for(self, values: Tensor, real: Tensor | None) -> Tensor | None:
        """Return the mask with the examples first, if it fits values (example, position..., channel)."""
        if real is None:
            return None
        real = real.movedim(self.mask_example or 0, 0)
        return real if real.shape == values.shape[:-1] else None
