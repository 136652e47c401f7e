"""The networks of one job: their training samples, their initial weights, and the state that training changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import draw_sample
from ibrun.models.model import Model
from ibrun.seeding import stream

# These number a network's random streams.
_SAMPLE = 0
_KEY = 1
_WEIGHTS = 2

_OPTIMIZER = "optimizer_"  # In a checkpoint, the optimiser's arrays have this prefix.


@dataclass
class Ensemble:
    """Networks of one shape that are trained side by side."""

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
