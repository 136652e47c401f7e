"""A user's ``nn.Module`` as an architecture. ``torch.func`` runs the whole ensemble through it at once."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.models.activations import SOFTMAX
from ibrun.models.model import Architecture, MeasuredLayer, Model, Output, StackedModel
from ibrun.models.torch_seeding import seeded
from ibrun.models.watching import FEW, MORE, Watcher, growing_axis, layer_modules
from ibrun.options.option import Wrapper
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming, signature_of

_TRIAL_ROWS = 7  # This is an unusual number of classes, so that transposed logits are noticed.


@dataclass(frozen=True, kw_only=True)
class OwnModule(Wrapper, Architecture):
    """A class or function that is called with ``inputs`` and ``classes``, and returns an ``nn.Module``.

    The module maps (example, input) to logits (example, class). If it has an argument ``image_shape``, that is given
    too: (channel, height, width), or None where the inputs are no images.

    The layers are found as ``ibrun.models.watching`` describes, and each is flattened. A layer's weights are the
    matrices that were first used since the layer before. Each network starts from the module's own initialisation, with
    its own seed. Information is measured in evaluation mode, and gradients in training mode.
    """

    supplied: ClassVar[tuple[str, ...]] = ("inputs", "classes", "image_shape")

    measured: tuple[str, ...] | None = setting(
        None, "the modules whose outputs are layers; null is blocks and activations"
    )

    def build(self, data: Dataset) -> ModuleModel:
        supplied: dict[str, object] = {"inputs": data.inputs.shape[1], "classes": len(data.classes)}
        if "image_shape" in signature_of(self.function).parameters:
            supplied["image_shape"] = data.image_shape
        with blaming(self.target):
            return ModuleModel(partial(self.function, **supplied, **self.keywords), self.target, data, self.measured)


class ModuleModel(Model):
    """A user's module. The parameter vector holds its parameters and then its buffers, flattened, in its order."""

    def __init__(
        self, make: Callable[[], nn.Module], target: str, data: Dataset, patterns: tuple[str, ...] | None
    ) -> None:
        self._make = make
        self._target = target
        rows = np.linspace(0, len(data.inputs) - 1, _TRIAL_ROWS).astype(int)
        self.trial_inputs = torch.from_numpy(data.inputs[rows])

        module = self.new_module(seed=0)
        tensors = state_of(module)
        edges = accumulate((tensor.numel() for tensor in tensors.values()), initial=0)
        self.places = {name: slice(*ends) for name, ends in zip(tensors, pairwise(edges), strict=True)}

        with seeded(0, "cpu"), torch.no_grad():
            self._check_logits(module(self.trial_inputs.clone()), len(data.classes))
            names = layer_modules(module, lambda: module(self.trial_inputs.clone()), patterns)
            self.watcher = partial(Watcher, names=names, keep=_copy, activations=patterns is None)
            self.example_axes: list[int] = []  # There is one for each hidden layer.
            self._layers = self._find_layers(module, len(data.classes))

    @property
    def size(self) -> int:
        return max(place.stop for place in self.places.values())

    @property
    def measured_layers(self) -> tuple[MeasuredLayer, ...]:
        return self._layers

    def new_module(self, seed: int) -> nn.Module:
        """Make the module with its own initialisation, from this seed."""
        with seeded(seed, "cpu"), torch.device("cpu"):
            module = self._make()
            if not isinstance(module, nn.Module):
                raise UserError(f"{self._target} returned a {type(module).__name__}. It must return an nn.Module.")
            with torch.no_grad():
                module.float().cpu().eval()(self.trial_inputs.clone())  # Lazy modules make their weights now.
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise UserError(f"{self._target} has no parameters to train. Assign its layers as attributes.")
        return module

    def initial_parameters(self, generator: np.random.Generator) -> NDArray[np.float32]:
        module = self.new_module(int(generator.integers(2**63)))
        return torch.cat([tensor.detach().flatten().float() for tensor in state_of(module).values()]).numpy()

    def stacked(self, device: str) -> StackedModel:
        return StackedModule(self, device)

    def _find_layers(self, module: nn.Module, classes: int) -> tuple[MeasuredLayer, ...]:
        """Find each layer's axis of examples, its width and its weights, from two trial runs."""
        few, more = self.watcher(module), self.watcher(module)
        for watcher, size in ((few, FEW), (more, MORE)):
            with watcher.watching():
                module(self.trial_inputs[:size].clone())
        larger = {layer.name: layer.values for layer in more.layers}
        tensors = state_of(module)

        def weights(names: list[str]) -> tuple[slice, ...]:
            matrices = [name for name in names if tensors[name].ndim > 1]
            return tuple(self.places[name] for name in matrices or names)

        layers = []
        for name, activation, values, parameters in few.layers:
            axis = growing_axis(values, larger.get(name))
            if axis is None:
                raise UserError(
                    f"The layer {name} of {self._target} does not have one row for each example. "
                    'Name the modules to measure: "architecture.measured=[NAME,NAME]".'
                )
            self.example_axes.append(axis)
            layers.append(MeasuredLayer(name, values.numel() // FEW, activation, weights(parameters)))
        return (*layers, MeasuredLayer("output", classes, SOFTMAX, weights(few.unassigned)))

    def _check_logits(self, logits: object, classes: int) -> None:
        """Refuse anything but one logit for each example and class."""
        if not isinstance(logits, Tensor) or logits.shape != (_TRIAL_ROWS, classes):
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise UserError(
                f"{self._target} returned {found} for {_TRIAL_ROWS} examples of {classes} classes. "
                "It must return a tensor of logits, as (example, class)."
            )
        if (logits >= 0).all() and torch.allclose(logits.sum(1), logits.new_ones(_TRIAL_ROWS)):
            raise UserError(f"{self._target} returns probabilities. It must return logits, so leave out its softmax.")


class StackedModule(StackedModel):
    """Runs a module with each network's tensors: all at once under ``vmap``, or else one by one, as for an LSTM."""

    pure = False

    def __init__(self, model: ModuleModel, device: str) -> None:
        self._model = model
        self._module = model.new_module(seed=0).to(device)
        self._templates = state_of(self._module)
        self._buffers = [name for name, _ in self._module.named_buffers()]
        self.trainable = [tensor.requires_grad for tensor in self._templates.values()]

        # vmap refuses recurrent layers and branches that depend on the data, and warns where it would run a slow loop.
        inputs = torch.stack([model.trial_inputs.to(device)] * 2)
        self._vectorised = True
        try:
            with seeded(0, device), torch.enable_grad(), warnings.catch_warnings(action="error", category=UserWarning):
                self._trial(inputs, training=False)
                self._trial(inputs, training=True).sum().backward()
        except RuntimeError, UserWarning:
            self._vectorised = False

        # Batch normalisation refuses a batch of one example, and ``squeeze()`` drops its axis.
        try:
            with seeded(0, device), torch.no_grad():
                self.trains_on_one_example = self._trial(inputs[:1, :1], training=True).shape[:-1] == (1, 1)
        except ValueError, RuntimeError, IndexError:
            self.trains_on_one_example = False

    def unflatten(self, vectors: Tensor) -> list[Tensor]:
        places = self._model.places
        return [vectors[:, places[name]].view(len(vectors), *each.shape) for name, each in self._templates.items()]

    def forward(self, tensors: list[Tensor], inputs: Tensor, *, training: bool, hidden: bool) -> Output:
        if self._module.training != training:
            self._module.train(training)

        # Many modules squeeze away an axis of length 1, so a lone example is evaluated beside a copy of itself.
        if inputs.shape[1] == 1 and not training:
            doubled = self.forward(tensors, inputs.repeat(1, 2, 1), training=False, hidden=hidden)
            return Output(doubled.logits[:, :1], [layer[:, :1] for layer in doubled.hidden])

        # The module gets copies of its buffers, in their own types: counters and masks are stored as floats too.
        stored = dict(zip(self._templates, tensors, strict=True))
        state = stored | {name: stored[name].to(self._templates[name].dtype, copy=True) for name in self._buffers}

        run = partial(self._run_one, hidden=hidden)
        if self._vectorised:
            results = torch.func.vmap(run, randomness="different")(state, inputs)
        else:
            each_network = [run({name: state[name][i] for name in state}, inputs[i]) for i in range(len(inputs))]
            results = [torch.stack(values) for values in zip(*each_network, strict=True)]

        # Keep the module's changes to its buffers, such as running means.
        for name, values in zip(self._buffers, results, strict=False):
            stored[name].copy_(values.detach())
        logits, *layers = results[len(self._buffers) :]
        return Output(logits, layers)

    def _run_one(self, state: dict[str, Tensor], inputs: Tensor, hidden: bool) -> list[Tensor]:
        """Return one network's buffers, its logits, and then its hidden layers if they are asked for."""
        watcher = self._model.watcher(self._module) if hidden else None
        with watcher.watching() if watcher else nullcontext():
            logits = torch.func.functional_call(self._module, state, inputs)  # This puts reassigned buffers in state.

        results = [*(state[name] for name in self._buffers), logits]
        for layer, axis in zip(watcher.layers if watcher else (), self._model.example_axes, strict=False):
            results.append(layer.values.movedim(axis, 0).reshape(len(inputs), -1))
        return results

    def _trial(self, inputs: Tensor, *, training: bool) -> Tensor:
        """Return the logits of untrained networks, one for each batch in ``inputs``."""
        tensors = []
        for template in self._templates.values():
            tensors.append(
                torch.stack([template.detach().float()] * len(inputs)).requires_grad_(template.requires_grad)
            )
        return self.forward(tensors, inputs.clone(), training=training, hidden=not training).logits


def _copy(_: str, output: Tensor) -> Tensor:
    """Keep a layer's whole output."""
    return output.clone()


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """Collect a module's parameters and buffers. A tensor that two of its parts share is listed once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())
