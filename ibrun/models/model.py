"""The interfaces between networks and the rest of ibrun.

An ``Architecture`` is an option, which builds a ``Model`` for a dataset. The torch engine runs the model's
``StackedModel``. Estimators see its ``MeasuredLayer``s, and draw from stochastic layers through its ``Sampler``.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pkgutil import resolve_name
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.models.activations import Activation
from ibrun.options.option import Option, Wrapper

if TYPE_CHECKING:  # Torch takes a second to import, and the fused engine does without it.
    from torch import Tensor


class Conditional(NamedTuple):
    """A layer's distribution in one pass, given all the noise before it: N(means, diag(scales²)).

    Any invertible function of the layer's values may stand for them, since it holds the same information. A layer that
    is not conditionally Gaussian has no ``scales``. Then ``means`` are its values, or for the softmax its logits.
    """

    means: NDArray[np.float32]  # (unit, row)
    scales: NDArray[np.float32] | None = None  # (unit, row), or a shape that broadcasts to it


class Gaussians(NamedTuple):
    """A Gaussian for each input."""

    means: NDArray[np.float64]  # (unit, row)
    covariances: NDArray[np.float64]  # (unit, unit, row)


class Scored(NamedTuple):
    """The rate and the decoder's logits of a variational bottleneck, for one draw of T for each input."""

    rates: NDArray[np.float32]  # (row,), in nats. Their mean is E ln [p(t|x) / r(t)], with the marginal r(t).
    logits: NDArray[np.float32]  # (row, class)


class Sampler(ABC):
    """One frozen network on some inputs, through which any number of passes can be drawn."""

    @abstractmethod
    def draw(self, rows: NDArray[np.int64], generator: np.random.Generator) -> list[Conditional]:
        """Pass these rows of the inputs through the network, and return every measured layer's distribution.

        A row may occur many times, and has fresh noise each time.
        """

    def score(self, rows: NDArray[np.int64], generator: np.random.Generator) -> Scored:
        """Draw a pass of each of these inputs, and score it. Only a network that has a rate needs to define this."""
        raise NotImplementedError(f"{type(self).__name__} has no marginal to take a rate against.")

    def approximations(self) -> dict[int, Gaussians]:
        """Approximate p(t|x) for each layer with a noisy input, by layer number. This only tightens the bounds."""
        return {}


@dataclass(frozen=True)
class MeasuredLayer:
    """A layer T whose information is measured."""

    name: str
    units: int
    activation: Activation
    weights: tuple[slice, ...] = ()  # The layer's weights are these parts of the parameter vector.
    levels: tuple[float, float] | None = None  # (one level, the spacing) if activations are quantised
    is_stochastic: bool = False  # The noise may be its own or an earlier layer's.
    noisy_input: bool = False  # This marks a layer whose ``Conditional`` changes from pass to pass.


class Output(NamedTuple):
    """A forward pass of several networks at once, each on its own examples."""

    logits: Tensor  # (network, example, class)
    hidden: list[Tensor]  # (network, example, unit) for each hidden layer, or empty unless asked for
    extras: Mapping[str, Tensor] = MappingProxyType({})  # A model puts here whatever else its objective needs.


class Model(ABC):
    """A network's shape. The networks themselves are flat float32 vectors of ``size`` parameters."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of floats that make up one network."""

    @property
    @abstractmethod
    def measured_layers(self) -> tuple[MeasuredLayer, ...]:
        """The hidden layers, then the softmax output."""

    @abstractmethod
    def initial_parameters(self, generator: np.random.Generator) -> NDArray[np.float32]:
        """Draw one untrained network."""

    @abstractmethod
    def stacked(self, device: str) -> StackedModel:
        """Return the model in torch, for many networks at once."""

    def sampler(self, parameters: NDArray[np.float32], inputs: NDArray[np.float32]) -> Sampler:
        """Freeze one network on inputs (row, feature). Only a model with a stochastic layer needs to define this."""
        raise NotImplementedError(f"{type(self).__name__} has no stochastic layer.")

    @cached_property
    def unit_edges(self) -> list[int]:
        """Layer l's units are ``unit_edges[l]:unit_edges[l + 1]`` among all the network's units."""
        return list(accumulate((layer.units for layer in self.measured_layers), initial=0))

    def weight_norms(self, vectors: NDArray[np.floating]) -> NDArray[np.float64]:
        """Return the Frobenius norm of each layer's weights: (..., parameter) to (..., layer)."""
        squares = np.square(vectors, dtype=np.float64)
        totals = np.zeros((*vectors.shape[:-1], len(self.measured_layers)))
        for number, layer in enumerate(self.measured_layers):
            for part in layer.weights:
                totals[..., number] += np.add.reduceat(squares[..., part], [0], axis=-1)[..., 0]
        return np.sqrt(totals)


class StackedModel(ABC):
    """A model in torch. Each of its tensors has a leading axis that runs over the networks."""

    # A pure forward pass treats each example on its own, and has no random draws and no state. A batch can then
    # go through in parts, and threads can share the model.
    pure: bool
    trainable: list[bool]  # There is one flag for each tensor. A running mean, for example, is not trained.
    trains_on_one_example = True  # Batch norm needs at least two examples.

    @abstractmethod
    def unflatten(self, vectors: Tensor) -> list[Tensor]:
        """Cut (network, parameter) into the model's tensors, which are views of it."""

    def one_network(self, tensor: Tensor, position: int, network: int) -> Tensor:
        """View one network's part of the model's tensor at this position, as an optimiser expects to see it."""
        return tensor[network]

    @abstractmethod
    def forward(self, tensors: list[Tensor], inputs: Tensor, *, training: bool, hidden: bool) -> Output:
        """Run inputs (network, example, feature). The hidden layers are returned if ``hidden``."""


@dataclass(frozen=True, kw_only=True)
class Architecture(Option):
    """The group of options that choose a network."""

    group: ClassVar[str] = "architecture"

    @abstractmethod
    def build(self, data: Dataset) -> Model:
        """Size the network's input and output for the data, or raise a UserError if it cannot take such data."""

    @classmethod
    def wrapper(cls) -> type[Wrapper]:
        # The wrapper needs torch, so it is loaded by name when it is needed, as any ``_target_`` is.
        return resolve_name("ibrun.models.own_module:OwnModule")
