"""What an engine does to an ensemble of networks, and the gradient statistics that both engines share.

``Engine.advance`` trains an ensemble, and ``Engine.probe`` runs frozen parameters. Measuring sees only parameters, so
training and ``ibrun measure`` share one path. The torch engine takes any model, objective, optimiser and device. The
fused engine is faster on the networks that ``fused/support.py`` lists.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import draw_sample
from ibrun.models.feedforward import Network
from ibrun.models.model import Model
from ibrun.seeding import stream
from ibrun.training.objectives.objective import VariableInfo
from ibrun.training.optimizers.optimizer import Optimizer
from ibrun.training.schedule import steps_per_epoch

NO_ROWS = range(0)
FEWEST_BATCHES = 16  # A sampled standard deviation rests on at least this many batches, so short epochs are repeated.

_NEVER = np.iinfo(np.int64).max
_LARGE_PASS = 2**24  # From this many multiply-adds, a batch's forward pass outweighs the overhead of calling torch.
_LARGE_MODEL = 2**20  # From this many parameters, several networks no longer fit in one cache.
_SMALL_STEP = 2**19  # Up to this many activations in an ensemble's step, torch gains nothing from more threads.

# These number a network's random streams.
_SAMPLE = 0
_KEY = 1
_WEIGHTS = 2

_OPTIMIZER = "optimizer_"  # In a checkpoint, the optimiser's arrays have this prefix.


@dataclass
class Ensemble:
    """Networks of one shape that are trained side by side, with all the state that training changes."""

    samples: NDArray[np.uint32]  # (network, example): the dataset's rows that each network trains on
    keys: NDArray[np.uint64]  # (network,): seeds of the batch order and of any noise
    parameters: NDArray[np.float32]  # (network, parameter)
    optimizer_state: dict[str, NDArray[Any]] = field(default_factory=dict)  # The engine chooses the form.
    step: int = 0  # This many optimiser steps have been taken.

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold. The rest is drawn again from the seed."""
        optimizer = {_OPTIMIZER + name: values for name, values in self.optimizer_state.items()}
        return {"parameters": self.parameters, "step": self.step} | optimizer

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go back to a state that ``state`` returned."""
        self.parameters = state["parameters"]
        self.step = int(state["step"])
        names = [name for name in state if name.startswith(_OPTIMIZER)]
        self.optimizer_state = {name.removeprefix(_OPTIMIZER): state[name] for name in names}


def training_rows(data: Dataset, seed: int, network: int, examples: int, by_input: bool = True) -> NDArray[np.uint32]:
    """Draw one network's sample. Its smaller samples are subsets of its larger ones, so sweeps are paired."""
    return draw_sample(data, stream(seed, network, _SAMPLE), examples, by_input)


def draw_ensemble(model: Model, seed: int, samples: NDArray[np.uint32]) -> Ensemble:
    """Draw an untrained network for each of the samples (network, example). Network i depends on (seed, i) alone."""
    networks = range(len(samples))
    keys = [stream(seed, network, _KEY).integers(2**64, dtype=np.uint64) for network in networks]
    parameters = [model.initial_parameters(stream(seed, network, _WEIGHTS)) for network in networks]
    return Ensemble(np.ascontiguousarray(samples), np.array(keys), np.stack(parameters))


class GradientAccumulator:
    """The sums Σ g and Σ g² of the batches' mean gradients g, before any clipping or weight decay.

    On the way to snapshot i, an engine clears ``running`` once ``starts[i]`` steps have been taken, and every later
    step adds to it. At the snapshot it is copied to ``sums``. The caller carries ``running`` to the next chunk.
    """

    def __init__(self, starts: NDArray[np.int64], running: NDArray[np.float64]) -> None:
        self.starts = starts  # (snapshot,)
        self.running = running  # (network, 2, parameter)
        self.sums = np.zeros((len(running), len(starts), *running.shape[1:]))  # (network, snapshot, 2, parameter)

    @staticmethod
    def disabled(networks: int, snapshots: int) -> GradientAccumulator:
        """Make an accumulator that never starts."""
        return GradientAccumulator(np.full(snapshots, _NEVER), np.zeros((networks, 2, 0)))


def epoch_gradients(
    model: Model, sums: NDArray[np.float64], batches: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean and the standard deviation of an epoch's batch gradients (Shwartz-Ziv & Tishby 2017).

        mean = ‖avg g_k‖      std = √( avg ‖g_k − avg g‖² )

    The g_k are the gradients of a layer's weights that training uses while the weights move, and each batch counts
    alike. Late in training the weights bounce across a narrow valley. The mean gradient at frozen weights includes
    that bounce, but over an epoch the bounce cancels and the mean is the drift.

    ``sums`` is a ``GradientAccumulator``'s (..., 2, parameter), and both results are (..., layer).
    """
    mean = sums[..., 0, :] / batches
    variance = np.maximum(sums[..., 1, :] / batches - mean**2, 0)
    return model.weight_norms(mean), model.weight_norms(np.sqrt(variance))


@dataclass(frozen=True)
class Probe:
    """The activations, losses and gradients of snapshots of a network, on rows of the dataset."""

    activations: NDArray[np.float32]  # (snapshot, unit, kept row): every layer's units, the softmax last
    losses: NDArray[np.float32]  # (snapshot, row): cross-entropy in nats, whatever the objective
    predictions: NDArray[np.int32]  # (snapshot, row): the most probable class
    gradient_sum: NDArray[np.float64]  # (snapshot, parameter): the objective's gradient, summed over the training rows
    gradient_std: NDArray[np.float64]  # (snapshot, layer): that of a batch's gradient of the layer's weights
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
    variables: Mapping[str, VariableInfo] = MappingProxyType({})  # Probes hold these of the objective.

    @abstractmethod
    def advance(
        self,
        ensemble: Ensemble,
        optimizer: Optimizer,
        batch: int,
        steps: NDArray[np.int64],
        accumulator: GradientAccumulator | None = None,
    ) -> NDArray[np.float32]:
        """Train in place until the ensemble has taken the last of the rising numbers of ``steps``.

        Returns the parameters after each of those steps, as (network, snapshot, parameter). The
        ``accumulator`` is filled in on the way. Random numbers depend on the seed, the network and the step alone, so
        resuming needs no generator's state.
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

        With dropout or batch norm, gradients are taken in training mode, and all else in evaluation mode.

        Args:
            parameters: (snapshot, parameter).
            rows: The rows of the dataset to run them on.
            kept: The positions among ``rows`` whose activations are wanted.
            examples: The number of leading ``rows`` that are training rows, over which gradients are taken.
            batch: The batch size that the gradient's standard deviation is given for.
        """


def row_spans(rows: int, most: int, examples: int, kept: range) -> list[tuple[int, int]]:
    """Cut a probe's rows into (start, end) spans of at most ``most`` rows.

    No span crosses an end of the training rows or of the kept rows.
    """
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


def multiply_adds(model: Model) -> int:
    """Count the multiply-adds in one example's forward pass."""
    if isinstance(model, Network):
        return sum(layer.fan_in * layer.units for layer in model.layers)
    return max(model.size, 16 * model.unit_edges[-1])  # The second term is a guess for models that share weights.


def is_large(model: Model, batch: int) -> bool:
    """Say whether a network is large enough that the torch engine gains nothing by stacking it with others."""
    return batch * multiply_adds(model) >= _LARGE_PASS or model.size >= _LARGE_MODEL


def fits_one_thread(model: Model, networks: int, batch: int) -> bool:
    """Say whether an ensemble's step in torch is mostly overhead, which more threads do not shorten."""
    return networks * batch * model.unit_edges[-1] <= _SMALL_STEP and not is_large(model, batch)
