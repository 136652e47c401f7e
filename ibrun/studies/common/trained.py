"""What a study tabulates: a finished run, with its data and its stored networks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.estimators.estimator import LayerValues, split_layers
from ibrun.models.model import Model
from ibrun.plane.runs import Run
from ibrun.plane.task import Plane, Setup
from ibrun.results.stored import read_weights
from ibrun.training.engine import Engine
from ibrun.training.ensemble import training_rows

FLOAT = 4  # bytes
DOUBLE = 8
_JOINT_COPIES = 4  # of p(x,y): as it is grouped, summed and normalised


@dataclass(frozen=True)
class TrainedRun(Run):
    """A run with the task that made it. ``results``, ``final`` and ``label`` are those of any ``Run``."""

    task: Plane

    @property
    def data(self) -> Dataset:
        """The dataset that it was trained on. It is not kept here, as a sweep may have more than fit in memory."""
        data = self.task.load_data()
        if data.checksum != self.results.attrs["data_checksum"]:
            raise UserError("The data changed after the command started. Run the command again.")
        return data

    @cached_property
    def model(self) -> Model:
        """The networks' shape."""
        return self.task.build_model(self.data)

    @property
    def examples(self) -> int:
        """The size of each network's training sample."""
        return int(self.results.attrs["train_examples"])

    @property
    def batch(self) -> int:
        """The number of examples in a batch."""
        return int(self.results.attrs["batch_size"])

    @property
    def networks(self) -> NDArray[np.int64]:
        """The numbers of the networks that did not diverge."""
        return self.results.network.values

    @property
    def first_network(self) -> int:
        """The network that stands for all, where a study needs only one."""
        return int(self.networks.min())

    @property
    def weight_epochs(self) -> NDArray[np.int64]:
        """The epochs at which weights were kept."""
        return self.results.attrs["weight_epochs"]

    @cached_property
    def weights(self) -> NDArray[np.float32]:
        """All networks' parameters as (kept epoch, network, parameter), verified to be those behind the results."""
        from ibrun.plane.checks import check_weights

        check_weights(self.folder, self.model)
        return read_weights(self.folder / self.results.attrs["weights_folder"])

    def make_engine(self) -> Engine:
        """Make an engine that can run the networks."""
        return self.task.make_engine(self.model, self.data, self.task.device)

    def measured_rows(self, network: int) -> NDArray[np.uint32]:
        """Return the rows of the dataset on which this network's information was measured."""
        from ibrun.plane.meter import view_of

        data = self.data
        sample = training_rows(data, self.task.seed, network, self.examples)
        return view_of(data, sample, self.results.attrs["measured_on"]).measured_rows

    def layers(self, engine: Engine, network: int, position: int, rows: NDArray[np.uint32]) -> list[LayerValues]:
        """Run one network on these rows, with its weights at a ``position`` among the ``weight_epochs``."""
        parameters = np.array(self.weights[position, network][None])
        probe = engine.probe(parameters, rows, kept=range(len(rows)))
        return split_layers(probe.activations, self.model.measured_layers, engine.device)

    def joint(self) -> NDArray[np.float64]:
        """Return p(x,y) as (input, class), over the distinct inputs among the first network's measured rows."""
        data = self.data
        rows = self.measured_rows(self.first_network)
        targets = pd.DataFrame(data.targets[rows], dtype=float)
        counts = targets.groupby(data.row_hashes[rows], sort=False).sum().to_numpy()
        return counts / counts.sum()


def joint_bytes(setup: Setup) -> float:
    """Estimate the memory that ``TrainedRun.joint`` takes."""
    return _JOINT_COPIES * DOUBLE * setup.measured_rows * len(setup.data.classes)
