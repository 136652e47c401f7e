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
from ibrun.models.watching import Watcher, find_blocks
from ibrun.options.option import Wrapper
from ibrun.options.settings import setting
from ibrun.options.user_code import blaming, signature_of

_TRIAL_ROWS = 7  # unlike the usual widths, so that an axis of examples can be told from the others


@dataclass(frozen=True, kw_only=True)
class OwnModule(Wrapper, Architecture):
    """A class or function that is called with ``inputs`` and ``classes``, and returns an ``nn.Module``.

    The module maps (example, input) to logits (example, class). If it has an argument ``image_shape``, that is given
    too: (channel, height, width), or None where the inputs are no images.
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
    """Its parameter vector holds the module's parameters and then its buffers, flattened, in the module's order."""

    def __init__(
        self, make: Callable[[], nn.Module], target: str, data: Dataset, names: tuple[str, ...] | None
    ) -> None:
        self._make = make
        self._target = target
        rows = np.linspace(0, len(data.inputs) - 1, _TRIAL_ROWS).astype(int)
        self.trial_inputs = torch.from_numpy(data.inputs[rows])

        module = self.new_module(seed=0)
        tensors = state_of(module)
        edges = accumulate((tensor.numel() for tensor in tensors.values()), initial=0)
        self.places = {name: slice(*ends) for name, ends in zip(tensors, pairwise(edges), strict=True)}
        self._are_named = names is not None
        self._watched_names = self._blocks(module) if names is None else names
        self.example_axes: list[int] = []  # of each hidden layer's values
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
                module.float().cpu().eval()(self.trial_inputs.clone())  # lazy modules make their weights now
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise UserError(f"{self._target} has no parameters to train. Assign its layers as attributes.")
        return module

    def initial_parameters(self, generator: np.random.Generator) -> NDArray[np.float32]:
        module = self.new_module(int(generator.integers(2**63)))
        return torch.cat([tensor.detach().flatten().float() for tensor in state_of(module).values()]).numpy()

    def stacked(self, device: str) -> StackedModel:
        return StackedModule(self, device)

    def watcher(self, module: nn.Module) -> Watcher:
        """Make a watcher of the named modules, or by default of the blocks and of the activations outside those."""
        return Watcher(module, self._watched_names, activations=not self._are_named)

    def _blocks(self, module: nn.Module) -> list[str]:
        """Name the module's residual blocks and recurrent modules."""
        with seeded(0, "cpu"), torch.no_grad():
            return find_blocks(module, lambda: module(self.trial_inputs.clone()))

    def _find_layers(self, module: nn.Module, classes: int) -> tuple[MeasuredLayer, ...]:
        """Run the module once, check what it returns, and give each layer the weights used since the layer before."""
        watcher = self.watcher(module)
        with seeded(0, "cpu"), torch.no_grad(), watcher.watching():
            logits = module(self.trial_inputs.clone())
        self._check_logits(logits, classes)

        tensors = state_of(module)

        def weights(names: list[str]) -> tuple[slice, ...]:
            matrices = [name for name in names if tensors[name].ndim > 1]
            return tuple(self.places[name] for name in matrices or names)

        layers = []
        for seen in watcher.sightings:
            axes = [axis for axis, length in enumerate(seen.values.shape) if length == _TRIAL_ROWS]
            if 0 not in axes and len(axes) != 1:
                raise UserError(
                    f"The layer {seen.name} of {self._target} does not have one row for each example. "
                    'Name the modules to measure: "architecture.measured=[NAME,NAME]".'
                )
            self.example_axes.append(axes[0])
            units = seen.values.numel() // _TRIAL_ROWS
            layers.append(MeasuredLayer(seen.name, units, seen.activation, weights(seen.parameters)))
        return (*layers, MeasuredLayer("output", classes, SOFTMAX, weights(watcher.unassigned)))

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
    """Runs a module on other tensors than its own: all networks at once if ``vmap`` can, else one by one."""

    pure = False

    def __init__(self, model: ModuleModel, device: str) -> None:
        self._model = model
        self._module = model.new_module(seed=0).to(device)
        self._templates = state_of(self._module)
        self._buffers = [name for name, _ in self._module.named_buffers()]
        self.trainable = [tensor.requires_grad for tensor in self._templates.values()]
        self._vectorised = self._can_vectorise(device)
        self.trains_on_one_example = self._can_train_on_one_example(device)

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

        # Keep what the module has done to its buffers.
        buffer_count = len(self._buffers)
        for name, values in zip(self._buffers, results[:buffer_count], strict=True):
            stored[name].copy_(values.detach())
        logits, *layers = results[buffer_count:]
        return Output(logits, layers)

    def _run_one(self, state: dict[str, Tensor], inputs: Tensor, hidden: bool) -> list[Tensor]:
        """Return one network's buffers, its logits, and then its hidden layers if they are asked for."""
        watcher = self._model.watcher(self._module) if hidden else None
        with watcher.watching() if watcher else nullcontext():
            logits = torch.func.functional_call(self._module, state, inputs)  # a reassigned buffer ends up in state

        buffers = [state[name] for name in self._buffers]
        layers = []
        if watcher:
            for seen, axis in zip(watcher.sightings, self._model.example_axes, strict=False):
                layers.append(seen.values.movedim(axis, 0).reshape(len(inputs), -1))
        return [*buffers, logits, *layers]

    def _can_vectorise(self, device: str) -> bool:
        """Try a step under ``vmap``, which refuses recurrent layers and branches that depend on the data."""
        self._vectorised = True
        tensors = []
        for template, trainable in zip(self._templates.values(), self.trainable, strict=True):
            tensors.append(torch.stack([template.detach().float()] * 2).requires_grad_(trainable))
        inputs = torch.stack([self._model.trial_inputs.to(device)] * 2)
        try:
            with seeded(0, device), torch.enable_grad(), warnings.catch_warnings(action="error", category=UserWarning):
                self.forward(tensors, inputs, training=False, hidden=True)
                self.forward(tensors, inputs, training=True, hidden=False).logits.sum().backward()
        except RuntimeError, UserWarning:  # it warns where it would fall back on a slow loop of its own
            return False
        return True

    def _can_train_on_one_example(self, device: str) -> bool:
        """Try a batch of one, which batch normalisation refuses and ``squeeze()`` puts out of shape."""
        tensors = [template.detach().float()[None].clone() for template in self._templates.values()]
        inputs = self._model.trial_inputs[None, :1].to(device, copy=True)
        try:
            with seeded(0, device), torch.no_grad():
                output = self.forward(tensors, inputs, training=True, hidden=False)
        except ValueError, RuntimeError, IndexError:
            return False
        return output.logits.shape[:-1] == (1, 1)


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """Collect a module's parameters and buffers. A tensor that two of its parts share is listed once."""
    return dict(module.named_parameters()) | dict(module.named_buffers())
