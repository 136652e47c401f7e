"""What is kept of a model's layers as it runs: whole outputs in a trial run, and pooled rows ever after."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from ibrun.models.watching import Watcher
from ibrun.recording.calling import main_tensor
from ibrun.recording.pooling import Axes, Padding, unpacked

# Torch's functions that show where the channels are: after the examples, or last.
_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")
_CHANNELS_LAST = ("linear", "addmm", "embedding", "layer_norm", "rms_norm", "multi_head", "lstm", "gru", "rnn_")


class Seen(NamedTuple):
    """A layer's output in a trial run."""

    tensor: Tensor
    real: Tensor | None  # the mask of its real positions
    channels: int  # how many the last weights before it gave
    channels_first: bool  # and where they put them


class TrialWatcher(Watcher):
    """Keeps whole outputs, with the clues to what their axes mean."""

    def __init__(self, model: nn.Module, names: list[str], padding: Padding, **watched: bool) -> None:
        super().__init__(model, names, **watched)
        self._padding = padding
        self.ends_in_weights = False  # no activation function has run since the last weights
        self._channels = 0
        self._channels_first = True

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        latest = self.latest
        result = super().__torch_function__(function, types, args, kwargs)
        if self.latest is not latest:
            self.ends_in_weights = False

        if function.__name__.startswith(_CHANNELS_FIRST + _CHANNELS_LAST):
            values = result[0] if isinstance(result, tuple) else result
            self.ends_in_weights = True
            self._channels_first = function.__name__.startswith(_CHANNELS_FIRST)
            self._channels = values.shape[1 if self._channels_first else -1]
        return result

    def keep(self, name: str, output: Any) -> Seen | None:
        values = main_tensor(output)
        if values is None:
            return None
        return Seen(*unpacked(values, self._padding.real), self._channels, self._channels_first)


class PoolingWatcher(Watcher):
    """Keeps only the pooled rows of each layer, so that no feature map outlives its use."""

    def __init__(
        self, model: nn.Module, names: list[str], padding: Padding, axes: dict[str, Axes], **watched: bool
    ) -> None:
        super().__init__(model, names, **watched)
        self._padding = padding
        self._axes = axes

    def keep(self, name: str, output: Any) -> Tensor | None:
        return pooled(output, self._axes[name], self._padding) if name in self._axes else None


def pooled(output: Any, axes: Axes, padding: Padding) -> Tensor | None:
    """Return the rows (example, unit) of a module's output."""
    values = main_tensor(output)
    if values is None:
        return None
    values, real = unpacked(values, padding.real)
    return axes.rows(values.reshape(1) if values.ndim == 0 else values, real)
