"""The interface of an estimator, and the wrapper that makes an estimator of a user's function."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.estimators.labels import Labels, likeliest_classes
from ibrun.models.activations import SOFTMAX
from ibrun.models.model import MeasuredLayer, Sampler
from ibrun.options.option import Option, Wrapper, describe_call

# An estimate maps each variable to its values in bits, with one value for each snapshot.
Estimate = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class LayerValues:
    """One layer's units in a block of activations. The block stays whole, and so contiguous for compiled code."""

    layer: MeasuredLayer
    block: NDArray[np.float32]  # (snapshot, unit, row)
    units: range  # the positions of this layer's units in the block
    device: str = "cpu"  # An estimator that can use a GPU runs on this device.

    @property
    def values(self) -> NDArray[np.float32]:
        """The layer's activations, as (snapshot, unit, row)."""
        return self.block[:, self.units.start : self.units.stop]

    def with_prediction(self) -> LayerValues:
        """Append the one-hot predicted class to a softmax over three or more classes.

        With many classes, all the probabilities of a perfect model can share one bin. Counting these units too keeps
        rows with different predictions apart. Other layers are returned as they are.
        """
        if self.layer.activation != SOFTMAX or len(self.units) < 3:
            return self
        predicted = self.values.argmax(axis=1, keepdims=True) == np.arange(len(self.units))[:, None]
        block = np.concatenate([self.values, predicted], axis=1, dtype=np.float32)
        return LayerValues(self.layer, block, range(block.shape[1]), self.device)


def split_layers(block: NDArray[np.float32], layers: Sequence[MeasuredLayer], device: str) -> list[LayerValues]:
    """Divide a block (snapshot, unit, row) among the layers whose units it holds."""
    edges = accumulate((layer.units for layer in layers), initial=0)
    return [
        LayerValues(layer, block, range(*ends), device) for layer, ends in zip(layers, pairwise(edges), strict=True)
    ]


@dataclass(frozen=True, kw_only=True)
class DataFacts:
    """What an estimator may need to know of the data. The defaults describe a sample that the network has not seen."""

    exhaustive: bool = False  # The task lists its whole input distribution.
    complete: bool = False  # The measured rows are that whole distribution.
    held_out: bool = True  # Some measured rows were not trained on, and ``Labels.unseen`` says which.
    images: bool = False  # The inputs are pixels.
    stochastic_layers: bool = False  # Some layers are stochastic.
    deterministic_layers: bool = True  # Some layers are deterministic.
    has_rate: bool = False  # The network is a variational bottleneck, with its own marginal r(t) and decoder q(y|t).


@dataclass(frozen=True, kw_only=True)
class Estimator(Option):
    """The group of options that choose how information is estimated."""

    group: ClassVar[str] = "estimator"
    # ``estimate`` returns these variables, and results store each description.
    variables: ClassVar[dict[str, str]] = {"mi_xt": "I(X;T)", "mi_ty": "I(T;Y)"}
    # A variable whose name starts with "curve_" has a value for each of these relative variances of added noise.
    noises: ClassVar[tuple[float, ...]] = ()
    # These keys are alternatives, of which only one has a value.
    exclusive_keys: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def settle(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Keep the exclusive key that was set last. If none has a value, the defaults apply."""
        given = [key for key, value in keys.items() if key in cls.exclusive_keys and value is not None]
        if not given:
            return {key: value for key, value in keys.items() if key not in cls.exclusive_keys}
        return keys | dict.fromkeys(cls.exclusive_keys) | {given[-1]: keys[given[-1]]}

    def shape_of(self, variable: str) -> tuple[int, ...]:
        """Return the shape of a variable for one layer in one snapshot."""
        return (len(self.noises),) if self.noises and variable.startswith("curve_") else ()

    def for_data(self, facts: DataFacts) -> Estimator:
        """Return the estimator that measures such data. All other methods are called on the result."""
        return self

    @property
    def gives_bounds(self) -> bool:
        """Whether only held-out rows are scored, for an upper bound ``mi_xt`` and a lower bound ``mi_ty``."""
        return False

    @property
    def has_ceiling(self) -> bool:
        """Whether ``mi_xt`` cannot exceed H(X) on the measured rows."""
        return True

    def notes(self) -> list[str]:
        """Return what the user should be told before a job starts."""
        return []

    def memory(self, layers: Sequence[MeasuredLayer], rows: int) -> float:
        """Estimate the bytes that one thread needs, where that is far more than the activations take."""
        return 0.0

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        """Raise a UserError if these layers cannot be measured on so many rows. This runs before any training."""

    @abstractmethod
    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        """Estimate a layer's information in each snapshot. Values that are not finite must give NaN.

        This method must be thread-safe.
        """

    def over_snapshots(
        self, snapshots: Iterable[NDArray[np.float32]], estimate_one: Callable[[NDArray[np.float32]], dict[str, Any]]
    ) -> Estimate:
        """Apply a function of one plain array (unit, row) to each snapshot, and stack the variables that it returns.

        Snapshots that are not finite, and variables that the function leaves out, give NaN.
        """
        found = [estimate_one(values) if np.isfinite(values).all() else {} for values in snapshots]
        missing = {name: np.full(self.shape_of(name), np.nan) for name in self.variables}
        return {name: np.array([each.get(name, nan) for each in found], np.float64) for name, nan in missing.items()}

    @classmethod
    def wrapper(cls) -> type[Wrapper]:
        return OwnEstimator


@dataclass(frozen=True, kw_only=True)
class SamplingEstimator(Estimator):
    """An estimator for networks with stochastic layers.

    ``estimate_network`` runs its own forward passes to measure the stochastic layers. ``estimate`` gets any
    deterministic layers that come before those.
    """

    @abstractmethod
    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        """Return the variables of each stochastic layer, by position. This method must be thread-safe."""


def check_sampling(estimator: Estimator, layers: Sequence[MeasuredLayer]) -> None:
    """Raise a UserError unless the estimator is a SamplingEstimator exactly when some layer is stochastic."""
    stochastic = [layer.name for layer in layers if layer.is_stochastic]
    if stochastic and not isinstance(estimator, SamplingEstimator):
        raise UserError(
            f"This network is stochastic from {stochastic[0]} on, and the chosen estimator sees a single forward pass, "
            "so it would count the noise as information. Use estimator=mixture, or a protocol that names no estimator."
        )
    if not stochastic and isinstance(estimator, SamplingEstimator):
        raise UserError(f"estimator={estimator.name} needs a stochastic network. Set architecture.noise, such as 0.05.")


@dataclass(frozen=True, kw_only=True)
class OwnEstimator(Wrapper, Estimator):
    """A function ``estimate(activations, labels)`` that returns (I(X;T), I(T;Y)) in bits.

    The function gets one layer of one network, as NumPy arrays: activations (row, unit) and class numbers (row,).
    """

    leading: ClassVar[int] = 2

    def caption(self) -> str:
        return describe_call(self._name, self.keywords)

    @property
    def _name(self) -> str:
        """The function's name. A ``functools.partial`` or a callable object has none of its own."""
        function = getattr(self.function, "func", self.function)
        return getattr(function, "__name__", type(function).__name__).replace("<lambda>", "own estimator")

    @cached_property
    def _estimate(self) -> Callable[..., Any]:
        return self.bound()

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        classes = likeliest_classes(labels)
        return self.over_snapshots(layer.values, lambda values: self._call(values.T.copy(), classes.copy()))

    def _call(self, activations: NDArray[np.float32], classes: NDArray[np.int64]) -> dict[str, float]:
        """Call the user's function, and check that it returns two numbers."""
        result = self._estimate(activations, classes)
        try:
            mi_xt, mi_ty = result
            return {"mi_xt": float(mi_xt), "mi_ty": float(mi_ty)}
        except (TypeError, ValueError) as error:
            found = " ".join(repr(result).split())[:60]
            raise UserError(f"{self._name} returned {found}. Return two numbers: I(X;T) and I(T;Y) in bits.") from error
