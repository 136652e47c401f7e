"""The networks of one job: their samples, their start, and all the state that training changes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.split import draw_sample
from ibrun.models.model import Model
from ibrun.seeding import stream

# What each of a network's random streams is for.
_SAMPLE = 0
_KEY = 1
_WEIGHTS = 2

_OPTIMIZER = "optimizer_"  # how the names of the optimiser's arrays start in a checkpoint


@dataclass
class Ensemble:
    """Networks of one shape that are trained side by side."""

    samples: NDArray[np.uint32]  # (network, example): the dataset's rows that each network trains on
    keys: NDArray[np.uint64]  # (network,): seeds of the batch order and of any noise
    parameters: NDArray[np.float32]  # (network, parameter)
    optimizer_state: dict[str, NDArray[Any]] = field(default_factory=dict)  # in the form that the engine chose
    step: int = 0  # optimiser steps taken so far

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
    """Draw one network's sample. Its smaller samples are subsets of its larger ones."""
    return draw_sample(data, stream(seed, network, _SAMPLE), examples, by_input)


def draw_ensemble(model: Model, seed: int, samples: NDArray[np.uint32]) -> Ensemble:
    """Draw an untrained network for each of the samples (network, example). Network i depends on (seed, i) alone."""
    networks = range(len(samples))
    keys = [stream(seed, network, _KEY).integers(2**64, dtype=np.uint64) for network in networks]
    parameters = [model.initial_parameters(stream(seed, network, _WEIGHTS)) for network in networks]
    return Ensemble(np.ascontiguousarray(samples), np.array(keys), np.stack(parameters))
