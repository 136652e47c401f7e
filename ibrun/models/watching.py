"""Finding the layers of a user's ``nn.Module``, by watching a forward pass.

One rule serves ``architecture._target_``, ``ibrun.measure`` and ``ibrun.Recorder``. Unless the user names modules, the
hidden layers are:

- each block with a skip connection, as in a ResNet or a transformer, and each recurrent module;
- each activation function outside those, whether it is a module or a call such as ``F.relu``;
- in a network with none of these, each module that holds a weight matrix, except the last.

A module that runs twice gives two layers. A layer's parameters are those that were first used since the layer before.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ibrun.errors import UserError
from ibrun.models.activations import ACTIVATIONS, LINEAR, UNKNOWN, Activation

# These are torch's activation functions, by name. Modules such as nn.ReLU call them, so both spellings are seen.
_INCREASING = ("relu6", "hardtanh", "selu", "celu", "hardsigmoid", "log_sigmoid")
_FUNCTIONS = {name: Activation(name) for name in (*_INCREASING, "prelu", "rrelu", "mish", "hardswish", "glu")}
_FUNCTIONS |= {name: activation for name, activation in ACTIVATIONS.items() if activation != LINEAR}

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)

# These are the batch sizes of two trial runs, which show the axis of examples in any tensor.
FEW, MORE = 2, 3


class LayerOutput(NamedTuple):
    """A hidden layer in one forward pass."""

    name: str
    activation: Activation
    values: Any  # This is what the watcher's ``keep`` made of the layer's output.
    parameters: list[str]  # These are the names of the parameters that were first used since the layer before.


class Watcher(TorchFunctionMode):
    """Collects the hidden layers of one forward pass in ``layers``.

    Args:
        model: The module that will run.
        names: The modules whose outputs are layers.
        keep: A function from a layer's name and output to what is stored. It must copy any values that it wants to
            preserve, since an in-place operation may follow.
        activations: Whether each activation function outside the named modules gives a layer too.
        preactivations: Whether an activation that is not monotonic, such as a GELU, is replaced by its input.
    """

    def __init__(
        self,
        model: nn.Module,
        names: set[str],
        keep: Callable[[str, Any], Any],
        *,
        activations: bool,
        preactivations: bool = False,
    ) -> None:
        super().__init__()
        self.layers: list[LayerOutput] = []
        self.calls: Counter[str] = Counter()  # This counts the layers of each name.
        self.unassigned: list[str] = []  # These parameters were first used since the last layer.
        self.running: list[tuple[str, Sequence[Any]]] = [("", ())]  # This is the call stack, with each module's inputs.
        self.latest: tuple[Tensor | None, Activation] = (None, UNKNOWN)  # This is the last activation's result.
        self._modules = dict(model.named_modules())
        self._names = names
        self._keep = keep
        self._activations = activations
        self._preactivations = preactivations
        self._preactivation: Tensor | None = None  # This is stored in place of ``latest``.
        self._unused = {id(parameter): name for name, parameter in model.named_parameters()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch whatever runs inside the block."""
        with ExitStack() as stack:
            for name, module in self._modules.items():
                stack.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                stack.enter_context(module.register_forward_hook(partial(self._leave, name)))
            with self:
                yield

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = function.__name__.removesuffix("_")
        if name in _FUNCTIONS:
            activation = _as_called(_FUNCTIONS[name], function, args, kwargs)
            is_replaced = self._preactivations and activation.function is None and name != "glu" and args
            self._preactivation = args[0].clone() if is_replaced else None

        result = function(*args, **kwargs)
        if isinstance(result, Tensor | tuple):  # Reading a parameter's device or type does not use the parameter.
            self._note_parameters([*args, *kwargs.values()])

        if name in _FUNCTIONS:
            self.latest = (result, activation)
            if self._activations and not any(module in self._names for module, _ in self.running):
                inside, _ = self.running[-1]
                is_leaf = inside and not list(self._modules[inside].children())
                self._add_layer(inside if is_leaf else f"{inside}.{name}".lstrip("."), result)
        elif result is self.latest[0] and name != function.__name__:  # An operation such as += has changed the result.
            self.latest = (None, UNKNOWN)
        return result

    def _enter(self, name: str, _: nn.Module, inputs: Sequence[Any]) -> None:
        self.running.append((name, inputs))

    def _leave(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self.running.pop()
        if name in self._names:
            self._add_layer(name, output[0] if type(output) is tuple else output)

    def _note_parameters(self, arguments: Sequence[Any]) -> None:
        """Note the parameters among a function's arguments that have not been used before."""
        for argument in arguments:
            if isinstance(argument, list | tuple):
                self._note_parameters(argument)
            elif id(argument) in self._unused:
                self.unassigned.append(self._unused.pop(id(argument)))

    def _add_layer(self, name: str, output: Any) -> None:
        """Store a layer. A module that runs again gives a further layer, with a number after its name."""
        self.calls[name] += 1
        if self.calls[name] > 1:
            name = f"{name} ({self.calls[name]})"

        latest, activation = self.latest
        if latest is not output:
            activation = UNKNOWN
        elif self._preactivation is not None:
            activation = LINEAR
            output = self._preactivation

        self.layers.append(LayerOutput(name, activation, self._keep(name, output), self.unassigned))
        self.unassigned = []


def _as_called(activation: Activation, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Activation:
    """Give a monotonic activation the very function that the model called, with its slope or other settings."""
    if not args or (activation.function is None and activation.name not in _INCREASING):
        return activation
    settings = args[1:]
    return replace(activation, function=lambda z: function(torch.tensor(z), *settings, **kwargs).numpy())


class _SkipWatcher(Watcher):
    """Notes the modules that are running whenever two activations of one shape are added, as in a skip connection."""

    def __init__(self, model: nn.Module, names: set[str]) -> None:
        super().__init__(model, names, lambda *_: None, activations=not names)
        self.sums: list[list[str]] = []  # Each list runs from the innermost module outwards.
        self.residual: set[str] = set()  # These modules add something to their own input.

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function.__name__ in ("add", "add_") and len(args) == 2:
            are_activations = all(isinstance(each, Tensor) and not isinstance(each, nn.Parameter) for each in args)
            if are_activations and args[0].shape == args[1].shape and args[0].ndim > 1:
                self.sums.append([name for name, _ in reversed(self.running) if name])
                for name, inputs in self.running:
                    if any(addend is given for addend in args for given in inputs):
                        self.residual.add(name)
        return super().__torch_function__(function, types, args, kwargs)


def layer_modules(model: nn.Module, run: Callable[[], object], patterns: Sequence[str] | None) -> set[str]:
    """Name the modules whose outputs are layers: those that match the user's patterns, or else the default ones.

    ``run`` must call the model on a few examples. In a pattern, ``*`` stands for any text between two dots, so
    ``layer*.*`` matches ``layer1.0`` but not ``layer1.0.conv1``.
    """
    names = {name for pattern in patterns or () for name in _matching_modules(model, pattern)}
    watcher = _SkipWatcher(model, names)
    with watcher.watching():
        run()

    if patterns is not None:
        for name in sorted(names - watcher.calls.keys()):
            raise UserError(f'The model never calls {name}. Leave it out, or if it is a list, name "{name}.*".')
        return names

    blocks = _blocks(model, watcher)
    if blocks or watcher.layers:
        return blocks
    owners = [name.rpartition(".")[0] for name in watcher.unassigned if model.get_parameter(name).ndim > 1]
    return set([name for name in dict.fromkeys(owners) if name][:-1])


def _matching_modules(model: nn.Module, pattern: str) -> list[str]:
    """Name the modules that match a pattern, or refuse a pattern that matches none."""
    root, *names = dict(model.named_modules())
    if pattern in (root, *names):
        return [pattern]

    # With as many dots in the name as in the pattern, no star can stand for a dot.
    matches = [name for name in names if name.count(".") == pattern.count(".") and fnmatchcase(name, pattern)]
    if not matches:
        known = ", ".join(sorted(names, key=lambda name: name.count("."))[:20])
        raise UserError(f"The model has no module named {pattern!r}. Its outermost modules are: {known}.")
    return matches


def _blocks(model: nn.Module, watcher: _SkipWatcher) -> set[str]:
    """Name the modules that hold a skip connection, all other modules of their classes, and the recurrent modules."""
    modules = dict(model.named_modules())
    instances = Counter(type(module) for module in modules.values())

    def rank(name: str) -> tuple[bool, bool]:
        """Rank a module as a block, which usually has a repeated class and stands in a container."""
        return instances[type(modules[name])] > 1, isinstance(modules[name.rpartition(".")[0]], _CONTAINERS)

    def could_be_block(name: str) -> bool:
        has_own_weights = type(modules[name]) not in _CONTAINERS and any(True for _ in modules[name].parameters())
        return has_own_weights and (any(rank(name)) or name in watcher.residual)

    classes: set[type] = set()
    for running in watcher.sums:
        if candidates := list(filter(could_be_block, running)):
            classes.add(type(modules[max(candidates, key=rank)]))

    # Where one such module lies within another, the inner one is the block.
    outer_or_inner = [name for name, module in modules.items() if name and type(module) in classes]
    blocks = {name for name in outer_or_inner if not any(other.startswith(f"{name}.") for other in outer_or_inner)}

    within_blocks = tuple(f"{name}." for name in blocks)
    recurrent = [name for name, module in modules.items() if name and isinstance(module, nn.RNNBase)]
    return blocks | {name for name in recurrent if not name.startswith(within_blocks)}


def growing_axis(few: Any, more: Any) -> int | None:
    """Return the axis of examples, given a tensor's values for FEW examples and for MORE.

    It is the only axis that grows, from FEW to MORE. A tensor without such an axis has no row for each example.
    """
    if few is None or more is None or few.ndim != more.ndim:
        return None
    lengths = list(zip(few.shape, more.shape, strict=True))
    differing = [(short, long) for short, long in lengths if short != long]
    return lengths.index((FEW, MORE)) if differing == [(FEW, MORE)] else None
