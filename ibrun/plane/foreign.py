"""Probing a model that ibrun did not build, without disturbing its training."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ibrun.errors import UserError
from ibrun.models.activations import LINEAR, RELU, SOFTMAX, SOFTPLUS, SOFTSIGN, TANH, Activation

ACTIVATIONS: dict[type[nn.Module], Activation] = {
    nn.Tanh: TANH,
    nn.Sigmoid: TANH,  # all that an estimator needs to know: it stays within [−1, 1]
    nn.Softsign: SOFTSIGN,
    nn.Softplus: SOFTPLUS,
    nn.ReLU: RELU,
} | dict.fromkeys((nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish), LINEAR)
_WEIGHTED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
_FLOATS = 2**24  # in the per-example gradients of one chunk
_ROWS = 2048


class ForeignModel:
    """A classifier that returns logits. Each watched call gives a hidden layer, and the softmax is the last layer.

    A layer's weights are those of the linear and convolutional modules that ran since the layer before.
    """

    def __init__(self, model: nn.Module, watched: Sequence[nn.Module] | None) -> None:
        self.model = model
        self.watched = [m for m in model.modules() if type(m) in ACTIVATIONS] if watched is None else list(watched)
        if not set(self.watched) <= set(model.modules()):
            raise UserError("layers must list modules of the model, such as [model.act1, model.act2].")
        if not self.watched and sum(isinstance(module, _WEIGHTED) for module in model.modules()) > 1:
            raise UserError(
                "The model has no activation modules to watch. Name modules whose outputs are layers=[...]."
            )

    @contextmanager
    def _watching(self) -> Iterator[list[tuple[nn.Module, Tensor, Tensor]]]:
        """Evaluation mode, with a list of the (module, input, output) calls. Modes and random state are restored."""
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []

        def hook(module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
            calls.append((module, inputs[0], output))
            return output.clone()  # an in-place operation may follow

        modes = {module: module.training for module in self.model.modules()}
        hooks = [m.register_forward_hook(hook) for m in modes if m in self.watched or isinstance(m, _WEIGHTED)]
        try:
            with torch.random.fork_rng(devices=[]):
                self.model.eval()
                yield calls
        finally:
            for module, mode in modes.items():
                module.training = mode
            for handle in hooks:
                handle.remove()

    def _logits(self, inputs: Tensor) -> Tensor:
        first = next(self.model.parameters())
        logits = self.model(inputs.to(first.device, first.dtype if inputs.is_floating_point() else None))
        logits = logits.unsqueeze(1) if logits.ndim == 1 else logits
        if logits.ndim != 2:
            raise UserError(f"The model must return logits as (example, class), not of shape {tuple(logits.shape)}.")
        return functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits  # one logit stands for two classes

    def layout(self, inputs: Tensor) -> tuple[list[Activation], list[int], list[list[nn.Module]]]:
        """Each layer's activation, units and weighted modules."""
        with self._watching() as calls, torch.no_grad():
            logits = self._logits(inputs[:2])
        activations: list[Activation] = []
        units: list[int] = []
        weighted: list[list[nn.Module]] = [[]]
        for module, _, output in calls:
            if isinstance(module, _WEIGHTED):
                weighted[-1].append(module)
            if module in self.watched:
                activations.append(ACTIVATIONS.get(type(module), LINEAR))
                units.append(output[0].numel())
                weighted.append([])
        modules = [module for group in weighted for module in group]
        if len(set(modules)) < len(modules):
            raise UserError("The model calls one linear or convolutional module twice, which ibrun cannot measure.")
        if (not weighted[-1] and calls and isinstance(calls[-1][0], nn.Sigmoid)) or (
            logits.sum(1) - 1
        ).abs().max() < 1e-5:
            raise UserError("The model must return logits. Leave out its last softmax or sigmoid.")
        return [*activations, SOFTMAX], [*units, logits.shape[1]], weighted

    def outputs(self, inputs: Tensor, targets: Tensor, keep: bool) -> tuple[NDArray[np.float32], float, float]:
        """Activations (unit, row) if they are to be kept, the mean loss and the accuracy."""
        parts, loss, correct = [], 0.0, 0
        for x, y in zip(inputs.split(_ROWS), targets.split(_ROWS), strict=True):
            with self._watching() as calls, torch.no_grad():
                logits = self._logits(x).float().cpu()
            loss += float(functional.cross_entropy(logits, y, reduction="sum"))
            correct += int((logits.argmax(1) == y.argmax(1)).sum())
            if keep:
                hidden = [output.flatten(1).float().cpu() for module, _, output in calls if module in self.watched]
                parts.append(torch.cat([*hidden, logits.softmax(1)], 1).T)
        return (torch.cat(parts, 1) if keep else torch.empty(0)).numpy(), loss / len(inputs), correct / len(inputs)

    def gradient_moments(self, inputs: Tensor, targets: Tensor) -> dict[nn.Module, tuple[float, float]]:
        """(‖ḡ‖², avg‖g‖²) of each weighted module's weights, over these examples."""
        totals: dict[nn.Module, Any] = {}
        squares: dict[nn.Module, float] = {}
        largest = max([m.weight.numel() for m in self.model.modules() if isinstance(m, _WEIGHTED[1:])], default=1)
        size = max(1, min(_ROWS, _FLOATS // largest))
        for x, y in zip(inputs.split(size), targets.split(size), strict=True):
            with self._watching() as calls, torch.enable_grad():
                logits = self._logits(x)
            used = [call for call in calls if isinstance(call[0], _WEIGHTED) and call[2].requires_grad]
            loss = functional.cross_entropy(logits.float(), y.to(logits.device), reduction="sum")
            deltas = (
                torch.autograd.grad(loss, [output for _, _, output in used], materialize_grads=True) if used else ()
            )
            for (module, a, _), delta in zip(used, deltas, strict=True):
                total, square = _moments(module, a.detach(), delta)
                totals[module] = totals.get(module, 0) + total.double()
                squares[module] = squares.get(module, 0) + float(square)
        return {m: (float(totals[m].square().sum()) / len(inputs) ** 2, squares[m] / len(inputs)) for m in totals}


def _moments(module: Any, inputs: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    """(Σ g, Σ ‖g‖²) of the module's weights, from its inputs and the errors at its outputs."""
    if inputs.ndim == 2:
        return delta.T @ inputs, (inputs.square().sum(1) * delta.square().sum(1)).sum()

    def gradient(x: Tensor, d: Tensor) -> Tensor:
        def product(weight: Tensor) -> Tensor:
            return (torch.func.functional_call(module, {"weight": weight}, x[None]) * d).sum()

        return torch.func.grad(product)(module.weight.detach())

    with torch.no_grad():
        gradients = torch.func.vmap(gradient)(inputs, delta)
    return gradients.sum(0), gradients.square().sum()
