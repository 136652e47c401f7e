"""The mean and the spread of batch gradients, by plain autograd, for any model and loss."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ibrun.errors import UserError
from ibrun.recording.examples import Batch, Examples

# An epoch is gone through again until there are so many batches. A spread is a sum over the parameters, so with many
# of those a few batches make it precise.
_MANY_PARAMETERS = 10_000
_FEWEST_BATCHES_OF_LARGE_MODEL = 4
_FEWEST_BATCHES_OF_SMALL_MODEL = 32
_ROUNDING = 1e-3  # a spread below this share of the mean, between two passes over a full batch


class Statistics(NamedTuple):
    """For each layer's parameters together. A layer that got no gradient has NaN."""

    mean: NDArray[np.float64]  # the norm of the mean gradient
    std: NDArray[np.float64]  # the root mean square distance of a batch's gradient from that mean


class Moments:
    """The running mean of gradients and their summed squared deviations, by Welford's method.

    It takes the memory of one gradient, however many are added.
    """

    def __init__(self, layers: Sequence[Sequence[nn.Parameter]]) -> None:
        self.parameters = [each for layer in layers for each in layer if each.requires_grad]
        self.count = 0
        self.weight = 0.0
        self._layers = len(layers)
        self._layer_of = [number for number, layer in enumerate(layers) for each in layer if each.requires_grad]
        self._reached = np.zeros(len(self.parameters), bool)  # by any gradient

        with torch.inference_mode(False):
            self._means = [torch.zeros_like(each, dtype=_precise(each)) for each in self.parameters]
        self._deviations: Tensor | float = 0.0  # for each parameter tensor; it stays on the device until it is read

    @torch.no_grad()
    def add(self, gradients: Sequence[Tensor | None], weight: float = 1.0) -> None:
        """Add a batch's gradient of each of ``parameters``. None stands for a parameter that the batch did not use."""
        self._reached |= np.array([each is not None for each in gradients], bool)
        self.count += 1
        self.weight += weight
        if not self.parameters:
            return

        dense = [_dense(each, like=mean) for each, mean in zip(gradients, self._means, strict=True)]
        differences = torch._foreach_sub(dense, self._means)
        torch._foreach_add_(self._means, differences, alpha=weight / self.weight)
        self._deviations = self._deviations + weight * (1 - weight / self.weight) * _squared_norms(differences)

    def merge(self, other: Moments) -> None:
        """Add all the gradients that another has seen."""
        if other.count:
            self.add(
                [mean if seen else None for mean, seen in zip(other._means, other._reached, strict=True)], other.weight
            )
            self.count += other.count - 1
            self._deviations = self._deviations + other._deviations

    def statistics(self, scale: float) -> Statistics:
        """Return each layer's statistics, where its variance is ``scale`` times its weighted squared deviations."""
        if not self._reached.any():
            return Statistics(np.full(self._layers, np.nan), np.full(self._layers, np.nan))

        def by_layer(values: Tensor | float | NDArray[np.bool_]) -> NDArray[np.float64]:
            of_tensors = torch.as_tensor(values).numpy(force=True)
            return np.bincount(self._layer_of, of_tensors, self._layers).astype(float)

        unless_unreached = np.where(by_layer(self._reached) > 0, 1, np.nan)
        mean = np.sqrt(by_layer(_squared_norms(self._means)))
        std = np.sqrt(scale * by_layer(self._deviations))
        return Statistics(mean * unless_unreached, std * unless_unreached)


def _precise(tensor: Tensor) -> torch.dtype:
    """Return a tensor's type, but at least single precision."""
    return torch.promote_types(tensor.dtype, torch.float32)


def _dense(gradient: Tensor | None, like: Tensor) -> Tensor:
    """Return a gradient as an ordinary tensor of the same kind as its mean."""
    return torch.zeros_like(like) if gradient is None else gradient.to_dense().to(like)


def _squared_norms(tensors: Sequence[Tensor]) -> Tensor:
    """Return the squared norm of each tensor."""
    norms = torch._foreach_norm(list(tensors))
    return torch.stack([norm.to(norms[0].device) for norm in norms]).square()


def frozen_gradients(
    layers: Sequence[Sequence[nn.Parameter]],
    loss_of: Callable[[Batch], Tensor],
    examples: Examples,
    tick: Callable[[int], object],
) -> Statistics:
    """Take the gradient of each of an epoch's shuffled batches, without moving the weights or touching ``.grad``.

    ``loss_of`` gives a batch's mean loss, and ``tick`` is told the number of examples in each batch that is done.
    """
    moments = Moments(layers)
    if not moments.parameters:
        return moments.statistics(scale=0)
    is_large = sum(each.numel() for each in moments.parameters) >= _MANY_PARAMETERS
    fewest_batches = _FEWEST_BATCHES_OF_LARGE_MODEL if is_large else _FEWEST_BATCHES_OF_SMALL_MODEL

    epochs = 0
    while moments.count < fewest_batches:
        for batch in examples.batches(shuffle=epochs):
            if batch.size == 1 and examples.batch_size > 1 and moments.count:
                continue  # batch normalisation refuses the lone example that may end a stream
            with torch.enable_grad():
                loss = loss_of(batch)
            if not loss.requires_grad:
                return Moments(layers).statistics(scale=0)
            moments.add(torch.autograd.grad(loss, moments.parameters, allow_unused=True), weight=batch.size)
            tick(batch.size)
        epochs += 1

        # A full batch has no spread, unless the model or the loss is random.
        if moments.count == epochs == 2 and _is_rounding(moments):
            return moments.statistics(scale=0)

    # A batch of n examples deviates by about 1/√n, so weighting by n lets a short last batch count rightly. The
    # factor (1/B − 1/N) is that of drawing B of N examples without replacement.
    rows = moments.weight / epochs
    if moments.count == epochs:
        return moments.statistics(scale=1 / (rows * (epochs - 1)))
    return moments.statistics(scale=max(1 / examples.batch_size - 1 / rows, 0) / (moments.count - epochs))


def _is_rounding(moments: Moments) -> bool:
    """Say whether the gradients so far differ by no more than the order of their sums explains."""
    mean, std = moments.statistics(scale=1 / moments.weight)
    return bool(np.nansum(std**2) <= _ROUNDING**2 * np.nansum(mean**2))


# The gradient statistics of an epoch, from the steps that the user's optimiser really takes.


class StepWatcher:
    """Reads ``.grad`` as the optimiser is about to use it, at every step.

    Where records are several epochs apart, only the last epoch's steps count. They are found by counting.
    """

    def __init__(self, optimizer: Any, layers: Sequence[Sequence[nn.Parameter]], epoch_steps: int) -> None:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise UserError(f"optimizer must be a torch.optim.Optimizer, not a {type(optimizer).__name__}.")

        # Accelerate and Lightning wrap the optimiser that takes the steps.
        while isinstance(inner := getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
            optimizer = inner
        self._optimizer = optimizer
        self._layers = layers
        if not any(self._stepped()):
            raise UserError("optimizer trains none of the model's parameters. Give the one that trains this model.")

        self._epoch_steps = epoch_steps  # as far as is known
        self._last_epoch = 0
        self._restart()

    def attach(self) -> Callable[[], None]:
        """Start to watch, and return the function that stops it."""
        return self._optimizer.register_step_pre_hook(self._before_step).remove

    def finish(self, epoch: int) -> Statistics | str | None:
        """Return the statistics of the epoch that has just ended, or why there are none, or None without steps."""
        epochs = epoch - self._last_epoch
        steps = self._steps
        earlier = self._earlier
        latest = self._latest
        self._last_epoch = epoch
        self._restart()
        if latest is None or epochs == 0:
            return None

        expected = epochs * self._epoch_steps
        if steps % epochs == 0:
            self._epoch_steps = steps // epochs
        if epochs > 1 and steps != expected:
            return "The epoch's gradient statistics are NaN where the steps since the last record are no whole epochs."

        if epochs == 1 and earlier is not None:
            latest.merge(earlier)
        return latest.statistics(scale=1 / latest.weight) if latest.count else None

    def _stepped(self) -> list[list[nn.Parameter]]:
        """List each layer's parameters that the optimiser updates. Nothing clears the others' ``.grad``."""
        stepped = {id(each) for group in self._optimizer.param_groups for each in group["params"]}
        return [[each for each in layer if id(each) in stepped] for layer in self._layers]

    def _restart(self) -> None:
        """Forget all steps."""
        self._steps = 0
        self._latest: Moments | None = None  # of the steps since what should be the start of this epoch
        self._earlier: Moments | None = None  # of those before, in case epochs are longer than was thought

    def _before_step(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Read the gradients now, or if the step computes them through a closure, after its first call."""
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._read()
            return None

        is_read = False

        def reading_closure() -> Any:
            nonlocal is_read
            loss = closure()
            if not is_read:
                is_read = True
                self._read()
            return loss

        if len(args) > 1:
            return (args[0], reading_closure, *args[2:]), kwargs
        return args, kwargs | {"closure": reading_closure}

    def _read(self) -> None:
        """Add this step's gradients."""
        if self._latest is None or self._steps % self._epoch_steps == 0:
            self._begin_epoch()
        assert self._latest is not None
        self._steps += 1

        # With mixed precision, a fused optimiser is handed gradients that are still scaled, and may have overflowed.
        gradients = [each.grad for each in self._latest.parameters]
        scale = getattr(self._optimizer, "grad_scale", None)
        if getattr(self._optimizer, "found_inf", 0):
            return
        if scale is not None:
            gradients = [None if each is None else each / scale for each in gradients]
        self._latest.add(gradients)

    def _begin_epoch(self) -> None:
        """Put the steps so far aside."""
        latest = Moments(self._stepped())
        if self._latest is not None and list(map(id, self._latest.parameters)) == list(map(id, latest.parameters)):
            if self._earlier is not None:
                self._latest.merge(self._earlier)
            self._earlier = self._latest
        else:  # parameters have been frozen or thawed
            self._earlier = None
        self._latest = latest
