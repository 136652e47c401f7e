"""What is kept of a model's layers as it runs: whole outputs in a trial run, and rows ever after."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from ibrun.models.watching import Watcher
from ibrun.recording.calling import main_tensor
from ibrun.recording.examples import tensors_in
from ibrun.recording.pooling import Padding, Pooling, unpacked

# Torch's functions that show where the channels are: after the examples, or last.
_CHANNELS_FIRST = ("conv", "batch_norm", "group_norm", "instance_norm")
_CHANNELS_LAST = ("linear", "addmm", "embedding", "layer_norm", "rms_norm", "multi_head", "lstm", "gru", "rnn_")


class TrialOutput(NamedTuple):
    """A layer's output in a trial run."""

    tensor: Tensor
    channels: int  # how many the last weights gave, or 0 if none have run


class TrialWatcher(Watcher):
    """Keeps whole outputs, and follows the axis of channels from each function with weights through the later ones."""

    def __init__(self, model: nn.Module, names: list[str], **watched: bool) -> None:
        super().__init__(model, names, **watched)
        self.ends_in_weights = False  # no activation function has run since the last weights
        self.vocabulary = 0  # the size of the first embedding that is used
        self.channel_axes = WeakTensorKeyDictionary()  # of each tensor; None where it could not be followed
        self._channels = 0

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
            axis = 1 if function.__name__.startswith(_CHANNELS_FIRST) else values.ndim - 1
            self.ends_in_weights = True
            self._channels = values.shape[axis]
            self.channel_axes[values] = axis
        else:
            self.channel_axes[values] = self._follow_channels(args, values)
        return result

    def _follow_channels(self, args: tuple[Any, ...], result: Tensor) -> int | None:
        """Find the axis of channels in the result of a function without weights, if its arguments agree on one."""
        axes = set()
        for source in tensors_in(args):
            axis = self.channel_axes.get(source) if isinstance(source, Tensor) else None
            if axis is None:
                continue
            if result is not source and result._base is not None:
                # A view, such as a permutation, keeps the length and the stride of that axis.
                layout = (source.shape[axis], source.stride(axis))
                axes |= {new for new in range(result.ndim) if (result.shape[new], result.stride(new)) == layout}
            elif result.ndim == source.ndim:
                axes.add(axis)
        return axes.pop() if len(axes) == 1 else None

    def keep(self, name: str, output: Any) -> TrialOutput | None:
        values = main_tensor(output)
        if values is None:
            return None
        tensor, real = unpacked(values)
        if real is not None:
            self.channel_axes[tensor] = 2
        return TrialOutput(tensor, self._channels)


class PoolingWatcher(Watcher):
    """Keeps only the rows of each layer, so that no feature map outlives its use."""

    def __init__(
        self, model: nn.Module, names: list[str], padding: Padding, poolings: dict[str, Pooling], **watched: bool
    ) -> None:
        super().__init__(model, names, **watched)
        self._padding = padding
        self._poolings = poolings

    def keep(self, name: str, output: Any) -> Tensor | None:
        return self._poolings[name].rows(name, output, self._padding) if name in self._poolings else None
