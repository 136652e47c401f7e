"""The interface that both engines stand behind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.models.model import Model
from ibrun.training.ensemble import Ensemble
from ibrun.training.objectives.objective import Variable
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import steps_per_epoch

# The gradient statistics of an epoch, over the batches that training really uses while the weights move.

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Tally:
    """Asks an engine to add up each batch's mean gradient g, before any clipping or decay, and its square.

    On the way to a stop, the sums are cleared once ``starts[stop]`` steps have been taken, and every later step adds
    to them. At the stop they are copied to ``sums``.
    """

    starts: NDArray[np.int64]  # (stop,)
    running: NDArray[np.float64]  # (network, 2, parameter): Σ g and Σ g², carried from one call to the next
    sums: NDArray[np.float64]  # (network, stop, 2, parameter)

    @staticmethod
    def from_steps(starts: NDArray[np.int64], running: NDArray[np.float64]) -> Tally:
        """Make room for the sums at each stop."""
        return Tally(starts, running, np.zeros((len(running), len(starts), *running.shape[1:])))

    @staticmethod
    def nothing(networks: int, stops: int) -> Tally:
        """Make a tally that never starts."""
        return Tally.from_steps(np.full(stops, NEVER), np.zeros((networks, 2, 0)))


class EpochGradients(NamedTuple):
    """For each layer's weights, over an epoch's K batch gradients g_1 … g_K."""

    mean: NDArray[np.float64]  # ‖avg g_k‖
    std: NDArray[np.float64]  # √(avg ‖g_k − avg g‖²)


def epoch_gradients(model: Model, sums: NDArray[np.float64], batches: int) -> EpochGradients:
    """Turn a tally's sums (..., 2, parameter) over so many batches into statistics (..., layer)."""
    mean = sums[..., 0, :] / batches
    variance = np.maximum(sums[..., 1, :] / batches - mean**2, 0)
    return EpochGradients(model.weight_norms(mean), model.weight_norms(np.sqrt(variance)))


NO_ROWS = range(0)
FEWEST_BATCHES = 16  # behind an estimate of the spread; a short epoch is gone through until there are so many


@dataclass(frozen=True)
class Probe:
    """What frozen networks do on rows of the dataset. The first axis runs over snapshots of their parameters."""

    activations: NDArray[np.float32]  # (snapshot, unit, kept row): every layer's units, the softmax last
    losses: NDArray[np.float32]  # (snapshot, row): cross-entropy in nats, whatever the objective
    predictions: NDArray[np.int32]  # (snapshot, row): the most probable class
    gradient_sum: NDArray[np.float64]  # (snapshot, parameter): the objective's gradient, summed over the training rows
    gradient_std: NDArray[np.float64]  # (snapshot, layer): the spread of a batch's gradient of the layer's weights
    variables: dict[str, NDArray[np.float32]]  # (snapshot, kept row): those that the objective measures

    @staticmethod
    def empty(model: Model, snapshots: int, rows: int, kept: range, variables: Iterable[str] = ()) -> Probe:
        """Allocate the arrays for an engine to fill."""
        return Probe(
            activations=np.empty((snapshots, model.unit_edges[-1], len(kept)), np.float32),
            losses=np.empty((snapshots, rows), np.float32),
            predictions=np.empty((snapshots, rows), np.int32),
            gradient_sum=np.zeros((snapshots, model.size)),
            gradient_std=np.zeros((snapshots, len(model.measured_layers))),
            variables={name: np.empty((snapshots, len(kept)), np.float32) for name in variables},
        )


class Engine(ABC):
    """Trains and runs networks of one shape, on one dataset, under one objective."""

    name: str
    device: str
    model: Model
    variables: Mapping[str, Variable] = MappingProxyType({})  # those of its objective, which its probes hold

    @abstractmethod
    def advance(
        self, ensemble: Ensemble, optimizer: Optimizer, batch: int, steps: NDArray[np.int64], tally: Tally | None = None
    ) -> NDArray[np.float32]:
        """Train in place until the ensemble has taken the last of the rising numbers of ``steps``.

        Returns the parameters after each of those steps, as (network, snapshot, parameter). A ``tally`` of the
        batches' gradients is filled in on the way.
        """

    def batches_per_epoch(self, examples: int, batch: int) -> int:
        """Count the batches whose gradients an epoch uses."""
        return steps_per_epoch(examples, batch)

    @abstractmethod
    def probe(
        self,
        parameters: NDArray[np.float32],
        rows: NDArray[np.uint32],
        *,
        kept: range = NO_ROWS,
        examples: int = 0,
        batch: int = 1,
    ) -> Probe:
        """Run frozen networks. Threads may call this at the same time.

        Args:
            parameters: (snapshot, parameter).
            rows: The rows of the dataset to run them on.
            kept: The positions among ``rows`` whose activations are wanted.
            examples: The first so many of ``rows`` are training rows, over which gradients are taken.
            batch: The batch size that the gradient's spread is given for.
        """


def row_spans(rows: int, most: int, examples: int, kept: range) -> list[tuple[int, int]]:
    """Cut a probe's rows into (start, end) spans of at most ``most``, none of which crosses an end of the training
    rows or of the kept rows."""
    edges = sorted({0, examples, kept.start, kept.stop, rows})
    return [(start, min(start + most, end)) for first, end in pairwise(edges) for start in range(first, end, most)]


def batch_gradient_std(
    mean_norm: NDArray[np.float64], mean_square: NDArray[np.float64], examples: int, batch: int
) -> NDArray[np.float64]:
    """Return the standard deviation of the mean gradient of B examples, drawn without replacement from n.

        std = √( (avg‖g‖² − ‖ḡ‖²) / B · (n − B)/(n − 1) )

    ``mean_norm`` is ‖ḡ‖ and ``mean_square`` is avg‖g‖², over single examples. The result is 0 at full batch.
    """
    variance = np.maximum(mean_square - mean_norm**2, 0)
    return np.sqrt(variance / batch * (examples - batch) / max(examples - 1, 1))


def fill_exact_std(probe: Probe, model: Model, square_sums: NDArray[np.float64], examples: int, batch: int) -> None:
    """Fill in a probe's ``gradient_std`` from Σ‖g‖² over single examples, given as (snapshot, layer)."""
    if examples:
        mean_norm = model.weight_norms(probe.gradient_sum) / examples
        probe.gradient_std[:] = batch_gradient_std(mean_norm, square_sums / examples, examples, batch)


def fill_gradients_over_draws(probe: Probe, model: Model, passes: list[Probe], examples: int, batch: int) -> None:
    """Fill in a random network's gradients, from passes over its n training rows that each had their own draws.

    A pass's spread is that among its batches of B, and so is 0 at full batch. A batch's variance in training is that
    plus the variance of the passes' mean gradients, times n(B − 1) / (B(n − 1)), which is nearly 1.
    """
    sums = np.stack([each.gradient_sum for each in passes])  # (pass, snapshot, parameter)
    among_batches = np.mean([each.gradient_std**2 for each in passes], axis=0)
    among_passes = model.weight_norms(sums.std(axis=0, ddof=1) / examples) ** 2
    share = examples * (batch - 1) / (batch * (examples - 1)) if examples > 1 else 1

    probe.gradient_sum[:] = sums.mean(axis=0)
    probe.gradient_std[:] = np.sqrt(among_batches + share * among_passes)
