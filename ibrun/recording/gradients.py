"""The mean and the spread of minibatch gradients, by plain autograd, for any model and loss.

For each layer, the mean is the norm of the mean gradient, and the spread is the root mean square distance of a batch's
gradient from the mean gradient. A layer's parameters include biases and normalisation, whereas a run counts only weight
matrices. A layer that gets no gradient, such as a frozen one, has NaN. Random augmentation counts as gradient noise.

``frozen_gradients`` gives ``grad_mean`` and ``grad_std``, and a ``StepWatcher`` gives their ``epoch_`` counterparts.
"""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ibrun.errors import UserError
from ibrun.recording.data import DataSplit, Minibatch

# An epoch is repeated until there are enough batches. The variance is a sum over the parameters, so a few batches make
# it precise in a large model.
_MANY_PARAMETERS = 10_000
_FEWEST_BATCHES_OF_LARGE_MODEL = 4
_FEWEST_BATCHES_OF_SMALL_MODEL = 32
_ROUNDING = 1e-3  # Two passes over a full batch differ only by rounding if the spread is below this share of the mean.


class GradientMoments:
    """The running mean of gradients and their summed squared deviations, by Welford's online algorithm.

    This takes the memory of one gradient, however many are added.
    """

    def __init__(self, layers: Sequence[Sequence[nn.Parameter]]) -> None:
        self.parameters = [each for layer in layers for each in layer if each.requires_grad]
        self.count = 0
        self.weight = 0.0
        self._layers = len(layers)
        self._layer_of = [number for number, layer in enumerate(layers) for each in layer if each.requires_grad]
        self._reached = np.zeros(len(self.parameters), bool)  # This marks the parameters that have had a gradient.

        with torch.inference_mode(False):
            self._means = [
                torch.zeros_like(each, dtype=torch.promote_types(each.dtype, torch.float32)) for each in self.parameters
            ]
        self._deviations: Tensor | float = 0.0  # This has a sum for each parameter, and stays on the device.

    @torch.no_grad()
    def add(self, gradients: Sequence[Tensor | None], weight: float = 1.0) -> None:
        """Add a batch's gradient of each of ``parameters``. None stands for a parameter that the batch did not use."""
        self._reached |= np.array([each is not None for each in gradients], bool)
        self.count += 1
        self.weight += weight
        if not self.parameters:
            return

        pairs = zip(gradients, self._means, strict=True)
        dense = [torch.zeros_like(mean) if each is None else each.to_dense().to(mean) for each, mean in pairs]
        differences = torch._foreach_sub(dense, self._means)
        torch._foreach_add_(self._means, differences, alpha=weight / self.weight)
        self._deviations = self._deviations + weight * (1 - weight / self.weight) * _squared_norms(differences)

    def merge(self, other: GradientMoments | None) -> None:
        """Add all the gradients that another accumulator has seen."""
        if other and other.count:
            self.add(
                [mean if seen else None for mean, seen in zip(other._means, other._reached, strict=True)], other.weight
            )
            self.count += other.count - 1
            self._deviations = self._deviations + other._deviations

    def statistics(self, scale: float) -> NDArray[np.float64]:
        """Return the mean and the spread as (2, layer). The variance is ``scale`` times the squared deviations."""
        if not self._reached.any():
            return np.full((2, self._layers), np.nan)

        def by_layer(values: Tensor | float | NDArray[np.bool_]) -> NDArray[np.float64]:
            return np.bincount(self._layer_of, torch.as_tensor(values).numpy(force=True), self._layers).astype(float)

        statistics = np.sqrt([by_layer(_squared_norms(self._means)), scale * by_layer(self._deviations)])
        return np.where(by_layer(self._reached) > 0, statistics, np.nan)


def _squared_norms(tensors: Sequence[Tensor]) -> Tensor:
    """Return the squared norm of each tensor."""
    norms = torch._foreach_norm(list(tensors))
    return torch.stack([norm.to(norms[0].device) for norm in norms]).square()


def frozen_gradients(
    layers: Sequence[Sequence[nn.Parameter]],
    loss_of: Callable[[Minibatch], Tensor],
    split: DataSplit,
    tick: Callable[[int], object],
) -> NDArray[np.float64]:
    """Return the mean and the spread (2, layer) over shuffled epochs, without moving the weights or touching ``.grad``.

    ``loss_of`` gives a batch's mean loss, and ``tick`` is told the number of examples in each finished batch.
    """
    moments = GradientMoments(layers)
    is_large = sum(each.numel() for each in moments.parameters) >= _MANY_PARAMETERS
    fewest_batches = _FEWEST_BATCHES_OF_LARGE_MODEL if is_large else _FEWEST_BATCHES_OF_SMALL_MODEL

    epochs = 0
    while moments.count < fewest_batches:
        for batch in split.batches(epochs):
            if batch.size == 1 and split.batch_size > 1 and moments.count:
                continue  # Batch normalisation refuses the single example that may end an iterable dataset.
            with torch.enable_grad():
                loss = loss_of(batch)
            if not (loss.requires_grad and moments.parameters):
                return np.full((2, len(layers)), np.nan)
            moments.add(torch.autograd.grad(loss, moments.parameters, allow_unused=True), weight=batch.size)
            tick(batch.size)
        epochs += 1

        # A full batch has no spread, unless the model or the loss is random.
        if moments.count == epochs == 2:
            mean, spread = moments.statistics(scale=1 / moments.weight)
            if np.nansum(spread**2) <= _ROUNDING**2 * np.nansum(mean**2):
                return moments.statistics(scale=0)

    # A batch of n examples deviates by about 1/√n, so the weight n corrects for a short last batch. The factor
    # (1/B − 1/N) includes the finite population correction for drawing B of N examples without replacement.
    rows = moments.weight / epochs
    if moments.count == epochs:
        return moments.statistics(scale=1 / (rows * (epochs - 1)))
    return moments.statistics(scale=max(1 / split.batch_size - 1 / rows, 0) / (moments.count - epochs))


class StepWatcher:
    """Reads ``.grad`` at every step of the user's optimiser, after any clipping, just before the optimiser uses it.

    Where records are several epochs apart, only the last epoch's steps count. They are found by counting steps, and the
    statistics are NaN if the count is not as expected. The sums take up to three times the parameters' memory.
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

        self._epoch_steps = epoch_steps  # This is an estimate, which each record corrects.
        self._last_epoch = 0
        self._restart()

    def attach(self) -> Callable[[], None]:
        """Start to watch, and return the function that stops it."""
        return self._optimizer.register_step_pre_hook(self._before_step).remove

    def finish(self, epoch: int, note: Callable[[str], None]) -> NDArray[np.float64] | None:
        """Return the mean and the spread (2, layer) of the epoch that has just ended, or None if they are unknown."""
        epochs = epoch - self._last_epoch
        steps, earlier, latest = self._steps, self._earlier, self._latest
        self._last_epoch = epoch
        self._restart()
        if latest is None or epochs == 0:
            return None

        expected = epochs * self._epoch_steps
        if steps % epochs == 0:
            self._epoch_steps = steps // epochs
        if epochs > 1 and steps != expected:
            note("The epoch's gradient statistics are NaN where the steps since the last record are no whole epochs.")
            return None

        if epochs == 1:
            latest.merge(earlier)
        return latest.statistics(scale=1 / latest.weight) if latest.count else None

    def _stepped(self) -> list[list[nn.Parameter]]:
        """List each layer's parameters that the optimiser updates. Nothing clears the others' ``.grad``."""
        stepped = {id(each) for group in self._optimizer.param_groups for each in group["params"]}
        return [[each for each in layer if id(each) in stepped] for layer in self._layers]

    def _restart(self) -> None:
        """Forget all steps."""
        self._steps = 0
        self._latest: GradientMoments | None = None  # This covers the steps since the expected start of the epoch.
        self._earlier: GradientMoments | None = None  # This covers the steps before, in case an epoch is longer.

    def _before_step(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Read the gradients now, or if the step computes them through a closure, after its first call."""
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            self._read()
            return None

        calls = count()

        def reading_closure() -> Any:
            loss = closure()
            if next(calls) == 0:
                self._read()
            return loss

        if len(args) > 1:
            return (args[0], reading_closure, *args[2:]), kwargs
        return args, kwargs | {"closure": reading_closure}

    def _read(self) -> None:
        """Add this step's gradients."""
        if self._latest is None or self._steps % self._epoch_steps == 0:
            # A new epoch should begin here. The earlier steps are dropped if parameters have been frozen or unfrozen.
            ended, self._latest = self._latest, GradientMoments(self._stepped())
            if ended and list(map(id, ended.parameters)) == list(map(id, self._latest.parameters)):
                ended.merge(self._earlier)
                self._earlier = ended
            else:
                self._earlier = None
        self._steps += 1

        # With mixed precision, a fused optimiser is handed gradients that are still scaled, and may have overflowed.
        gradients = [each.grad for each in self._latest.parameters]
        scale = getattr(self._optimizer, "grad_scale", None)
        if getattr(self._optimizer, "found_inf", 0):
            return
        if scale is not None:
            gradients = [None if each is None else each / scale for each in gradients]
        self._latest.add(gradients)
