"""What every estimator is given and returns, and the wrapper for a user's function."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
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

Estimate = dict[str, NDArray[np.float64]]  # each of the estimator's variables, in bits, over the snapshots


@dataclass(frozen=True)
class LayerValues:
    """One layer's share of a block of activations. The block stays whole, and so contiguous for compiled code."""

    layer: MeasuredLayer
    block: NDArray[np.float32]  # (snapshot, unit, row)
    units: range  # the layer's own, among the block's
    device: str = "cpu"  # where an estimator that can use a GPU should run

    @property
    def values(self) -> NDArray[np.float32]:
        """The layer's activations, as (snapshot, unit, row)."""
        return self.block[:, self.units.start : self.units.stop]

    def with_prediction(self) -> LayerValues:
        """Give a softmax over three or more classes further units, which are 1 for the predicted class and else 0.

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

    exhaustive: bool = False  # the task lists its whole input distribution
    complete: bool = False  # the measured rows are all of that list
    held_out: bool = True  # some measured rows were not trained on; ``Labels.unseen`` says which
    images: bool = False  # the inputs are pixels
    random_layers: bool = False  # some layers sample
    deterministic_layers: bool = True  # some layers do not
    has_rate: bool = False  # the network has a marginal and a decoder of its own, which its sampler can score


@dataclass(frozen=True, kw_only=True)
class Estimator(Option):
    """The group of options that choose how information is estimated."""

    group: ClassVar[str] = "estimator"
    # What ``estimate`` returns, and the meaning that results store with each.
    variables: ClassVar[dict[str, str]] = {"mi_xt": "I(X;T)", "mi_ty": "I(T;Y)"}
    # A variable whose name starts with "curve_" has a value for each of these relative variances of added noise.
    noises: ClassVar[tuple[float, ...]] = ()

    def shape_of(self, variable: str) -> tuple[int, ...]:
        """Return the shape of a variable for one layer in one snapshot."""
        return (len(self.noises),) if self.noises and variable.startswith("curve_") else ()

    def for_data(self, facts: DataFacts) -> Estimator:
        """Return the estimator that measures such data. All other methods are called on that one."""
        return self

    @property
    def gives_bounds(self) -> bool:
        """Whether the unseen rows alone are scored, for an upper bound ``mi_xt`` and a lower bound ``mi_ty``."""
        return False

    @property
    def has_ceiling(self) -> bool:
        """Whether ``mi_xt`` cannot pass H(X) on the measured rows."""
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

        Threads call this at the same time.
        """

    @classmethod
    def wrapper(cls) -> type[Wrapper]:
        return OwnEstimator


@dataclass(frozen=True, kw_only=True)
class SamplingEstimator(Estimator):
    """An estimator for networks with a layer that samples.

    It draws its own passes for those layers. ``estimate`` gets the deterministic layers before them, if there are any.
    """

    @abstractmethod
    def estimate_network(
        self, sampler: Sampler, layers: Sequence[MeasuredLayer], labels: Labels, generator: np.random.Generator
    ) -> dict[int, dict[str, float]]:
        """Return the variables of each layer that samples, by its position. Threads call this at the same time."""


def check_sampling(estimator: Estimator, layers: Sequence[MeasuredLayer]) -> None:
    """Raise a UserError unless the estimator draws passes exactly when the network has a layer that samples."""
    sampling = [layer.name for layer in layers if layer.samples]
    if sampling and not isinstance(estimator, SamplingEstimator):
        raise UserError(
            f"This network samples from {sampling[0]} on, and the chosen estimator sees a single pass, so it would "
            "count the noise as information. Use estimator=mixture, or a protocol that names no estimator."
        )
    if not sampling and isinstance(estimator, SamplingEstimator):
        raise UserError(
            f"estimator={estimator.name} needs a network that samples. Set architecture.noise, such as 0.05."
        )


@dataclass(frozen=True, kw_only=True)
class OwnEstimator(Wrapper, Estimator):
    """A function ``estimate(activations, labels)`` that returns (I(X;T), I(T;Y)) in bits.

    It gets one layer of one network, as NumPy arrays: activations (row, unit) and class numbers (row,).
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
        bits = np.full((len(layer.block), 2), np.nan)
        for snapshot, values in enumerate(layer.values):
            if np.isfinite(values).all():
                bits[snapshot] = self._pair(self._estimate(values.T.copy(), classes.copy()))
        return {"mi_xt": bits[:, 0], "mi_ty": bits[:, 1]}

    def _pair(self, result: Any) -> tuple[float, float]:
        """Check what the function returned."""
        try:
            mi_xt, mi_ty = result
            return float(mi_xt), float(mi_ty)
        except (TypeError, ValueError) as error:
            found = " ".join(repr(result).split())[:60]
            raise UserError(f"{self._name} returned {found}. Return two numbers: I(X;T) and I(T;Y) in bits.") from error
