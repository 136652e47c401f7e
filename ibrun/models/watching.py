"""Finding the layers of a module that ibrun did not build, by watching it run."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ibrun.errors import UserError
from ibrun.models.activations import ACTIVATIONS, LINEAR, SIGMOID, UNKNOWN, Activation

# Torch's activation functions, by name. Modules such as nn.ReLU call them, so both spellings are seen.
_KNOWN = {name: activation for name, activation in ACTIVATIONS.items() if activation != LINEAR} | {"sigmoid": SIGMOID}
_OTHERS = ("relu6", "hardtanh", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "gelu", "silu", "mish")
_FUNCTIONS = dict.fromkeys((*_OTHERS, "hardswish", "hardsigmoid", "log_sigmoid", "glu"), UNKNOWN) | _KNOWN


class Sighting(NamedTuple):
    """A hidden layer, as one forward pass showed it."""

    name: str
    activation: Activation
    values: Tensor
    parameters: list[str]  # those that were first used since the layer before


class Watcher(TorchFunctionMode):
    """Collects the hidden layers of one forward pass.

    They are the outputs of the modules with these ``names``, or without names, of every activation function.
    """

    def __init__(self, module: nn.Module, names: Sequence[str] | None) -> None:
        super().__init__()
        self.sightings: list[Sighting] = []
        self.unassigned: list[str] = []  # the parameters that were first used since the last layer
        self._modules = dict(module.named_modules())
        self._names = names
        self._unused = {id(parameter): name for name, parameter in module.named_parameters()}
        self._running = [""]  # the names of the modules whose forward methods are under way
        self._last: tuple[Tensor | None, Activation] = (None, UNKNOWN)  # the latest activation function's result
        self._seen: Counter[str] = Counter()

        for name in names or ():
            if name not in self._modules:
                known = ", ".join(list(self._modules)[1:20])
                raise UserError(f"The model has no module named {name!r}. Its modules start with: {known}.")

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
        result = function(*args, **(kwargs or {}))
        if isinstance(result, Tensor | tuple):  # so not for a question about a shape or a type
            self._note_parameters([*args, *(kwargs or {}).values()])

        name = function.__name__.removesuffix("_")
        if name in _FUNCTIONS:
            self._last = (result, _FUNCTIONS[name])
            if self._names is None:
                inside = self._running[-1]
                is_own_module = inside and not any(True for _ in self._modules[inside].children())
                self._sight(inside if is_own_module else f"{inside}.{name}".lstrip("."), result)
        return result

    def _enter(self, name: str, *_: Any) -> None:
        self._running.append(name)

    def _leave(self, name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        self._running.pop()
        if self._names is not None and name in self._names:
            self._sight(name, output[0] if isinstance(output, tuple) else output)

    def _note_parameters(self, arguments: Sequence[Any]) -> None:
        """Note the parameters among a function's arguments that have not been used before."""
        for argument in arguments:
            if isinstance(argument, list | tuple):
                self._note_parameters(argument)
            elif id(argument) in self._unused:
                self.unassigned.append(self._unused.pop(id(argument)))

    def _sight(self, name: str, values: Tensor) -> None:
        """Record a layer. Its values are copied, since an in-place operation may follow."""
        self._seen[name] += 1
        if self._seen[name] > 1:
            name = f"{name} ({self._seen[name]})"
        latest, activation = self._last
        self.sightings.append(
            Sighting(name, activation if latest is values else UNKNOWN, values.clone(), self.unassigned)
        )
        self.unassigned = []
