"""Finding the layers of a module that ibrun did not build, by watching it run."""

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

# Torch's activation functions, by name. Modules such as nn.ReLU call them, so both spellings are seen.
_KNOWN = {name: activation for name, activation in ACTIVATIONS.items() if activation != LINEAR}
_RISING = ("relu6", "hardtanh", "selu", "celu", "hardsigmoid", "log_sigmoid")
_OTHERS = ("prelu", "rrelu", "mish", "hardswish", "glu")
_FUNCTIONS = {name: Activation(name) for name in (*_RISING, *_OTHERS)} | _KNOWN


class Sighting(NamedTuple):
    """A hidden layer, as one forward pass showed it."""

    name: str
    activation: Activation
    values: Any  # what ``Watcher.keep`` made of the layer's output
    parameters: list[str]  # those that were first used since the layer before


def matching_modules(module: nn.Module, patterns: Sequence[str]) -> set[str]:
    """Return the names of the modules that match any of the patterns.

    A ``*`` stands for any text between two dots, so ``layer*.*`` matches ``layer1.0`` but not ``layer1.0.conv1``.
    """
    names = [name for name, _ in module.named_modules()]
    found: set[str] = set()
    for pattern in patterns:
        matches = [pattern] if pattern in names else [name for name in names[1:] if _matches(name, pattern)]
        if not matches:
            known = ", ".join(sorted(names[1:], key=lambda name: name.count("."))[:20])
            raise UserError(f"The model has no module named {pattern!r}. Its outermost modules are: {known}.")
        found.update(matches)
    return found


def _matches(name: str, pattern: str) -> bool:
    """Compare a dotted name with a pattern, part by part."""
    return name.count(".") == pattern.count(".") and all(
        map(fnmatchcase, name.split("."), pattern.split("."), strict=True)
    )


class Watcher(TorchFunctionMode):
    """Collects the hidden layers of one forward pass.

    They are the outputs of the modules that ``names`` matches. With ``activations``, or without names, every
    activation function outside those modules gives a layer too.

    With ``preactivations``, a layer whose output does not tell its pre-activation, as after a GELU, is replaced by it.
    """

    def __init__(
        self, module: nn.Module, names: Sequence[str] | None, *, activations: bool = False, preactivations: bool = False
    ) -> None:
        super().__init__()
        self.sightings: list[Sighting] = []
        self.unassigned: list[str] = []  # the parameters that were first used since the last layer
        self.running = [""]  # the names of the modules whose forward methods are under way
        self.latest: tuple[Tensor | None, Activation] = (None, UNKNOWN)  # the last activation function's result
        self._modules = dict(module.named_modules())
        self._names = matching_modules(module, names or ())
        self._activations = activations or names is None
        self._preactivations = preactivations
        self._stand_in: Tensor | None = None  # the pre-activation that replaces ``latest``
        self._unused = {id(parameter): name for name, parameter in module.named_parameters()}
        self._seen: Counter[str] = Counter()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch whatever runs inside the block."""
        with ExitStack() as stack:
            for name, module in self._modules.items():
                stack.enter_context(module.register_forward_pre_hook(partial(self._enter, name)))
                stack.enter_context(module.register_forward_hook(partial(self._leave, name)))
            with self:
                yield

    def keep(self, name: str, output: Any) -> Any:
        """Return what is kept of a layer's output. Here that is a copy, since an in-place operation may follow."""
        return output.clone()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = function.__name__.removesuffix("_")
        if name in _FUNCTIONS:
            activation = _as_called(_FUNCTIONS[name], function, args, kwargs)
            is_replaced = self._preactivations and activation.function is None and name != "glu" and args
            self._stand_in = args[0].clone() if is_replaced else None

        result = function(*args, **kwargs)
        if isinstance(result, Tensor | tuple):  # so not for a question about a shape or a type
            self._note_parameters([*args, *kwargs.values()])

        if name in _FUNCTIONS:
            self.latest = (result, activation)
            if self._activations and self._names.isdisjoint(self.running):
                inside = self.running[-1]
                is_own_module = inside and not any(True for _ in self._modules[inside].children())
                self._sight(inside if is_own_module else f"{inside}.{name}".lstrip("."), result)
        elif result is self.latest[0] and name != function.__name__:  # changed in place, as by +=
            self.latest = (None, UNKNOWN)
        return result

    def _enter(self, name: str, *_: Any) -> None:
        self.running.append(name)

    def _leave(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self.running.pop()
        if name in self._names:
            self._sight(name, output[0] if type(output) is tuple else output)

    def _note_parameters(self, arguments: Sequence[Any]) -> None:
        """Note the parameters among a function's arguments that have not been used before."""
        for argument in arguments:
            if isinstance(argument, list | tuple):
                self._note_parameters(argument)
            elif id(argument) in self._unused:
                self.unassigned.append(self._unused.pop(id(argument)))

    def _sight(self, name: str, output: Any) -> None:
        """Record a layer. A module that runs again gives a further layer, with a number after its name."""
        self._seen[name] += 1
        if self._seen[name] > 1:
            name = f"{name} ({self._seen[name]})"

        latest, activation = self.latest
        if latest is not output:
            activation = UNKNOWN
        elif self._stand_in is not None:
            activation = LINEAR
            output = self._stand_in

        self.sightings.append(Sighting(name, activation, self.keep(name, output), self.unassigned))
        self.unassigned = []


def _as_called(activation: Activation, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Any) -> Activation:
    """Give a rising activation the very function that the model called, with its slope or other settings."""
    is_rising = activation.function is not None or activation.name in _RISING
    if not is_rising or not args:
        return activation
    settings = args[1:]
    return replace(activation, function=lambda z: function(torch.tensor(z), *settings, **kwargs).numpy())


# Finding the blocks of a ResNet, a transformer or a recurrent network, whose outputs are its natural layers.

_LISTS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


class _SumWatcher(Watcher):
    """Notes which modules were running whenever two activations of one shape were added, as in a skip connection."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, names=[])
        self.sums: list[list[str]] = []  # for each, from the innermost module outwards
        self.residual: set[str] = set()  # the modules that add something to their own input
        self._inputs: dict[str, tuple[Any, ...]] = {}  # of each module's latest call

    def _enter(self, name: str, *hook_arguments: Any) -> None:
        super()._enter(name, *hook_arguments)
        _, self._inputs[name] = hook_arguments

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function.__name__ in ("add", "add_") and len(args) == 2:
            are_activations = all(isinstance(each, Tensor) and not isinstance(each, nn.Parameter) for each in args)
            if are_activations and args[0].shape == args[1].shape and args[0].ndim > 1:
                running = [name for name in reversed(self.running) if name]
                self.sums.append(running)
                for name in running:
                    if any(addend is given for addend in args for given in self._inputs[name]):
                        self.residual.add(name)
        return super().__torch_function__(function, types, args, kwargs)


def find_blocks(model: nn.Module, run: Callable[[], object]) -> list[str]:
    """Name the modules that hold a skip connection, all others of their classes, and the recurrent modules.

    ``run`` must call the model on a few examples.
    """
    watcher = _SumWatcher(model)
    with watcher.watching():
        run()

    modules = dict(model.named_modules())
    class_sizes = Counter(type(module) for module in modules.values())

    def rank(name: str) -> tuple[bool, bool]:
        """A block is most likely one of several alike, which stand in a list."""
        is_repeated = class_sizes[type(modules[name])] > 1
        is_listed = isinstance(modules[name.rpartition(".")[0]], _LISTS)
        return is_repeated, is_listed

    classes: set[type] = set()
    for running in watcher.sums:
        candidates = [name for name in running if any(rank(name)) or name in watcher.residual]
        candidates = [name for name in candidates if _could_be_block(modules[name])]
        if candidates:
            classes.add(type(modules[max(candidates, key=rank)]))

    # Of two such modules that lie within one another, the inner one is the block.
    blocks = [name for name, module in modules.items() if name and type(module) in classes]
    blocks = [name for name in blocks if not any(other.startswith(f"{name}.") for other in blocks)]

    within_blocks = tuple(f"{name}." for name in blocks)
    recurrent = [name for name, module in modules.items() if name and isinstance(module, nn.RNNBase)]
    return blocks + [name for name in recurrent if not name.startswith(within_blocks)]


def _could_be_block(module: nn.Module) -> bool:
    """Say whether a module has weights and a forward method of its own."""
    return type(module) not in _LISTS and any(True for _ in module.parameters())
