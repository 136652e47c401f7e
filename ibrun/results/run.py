"""A finished job, opened for analysis."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.options.building import Settings
from ibrun.results.index import Coordinates, label
from ibrun.results.stored import check_weights, read_weights, stored_settings

RUN = "run"  # the coordinate that names a job's output folder, when several folders are opened together


@dataclass(frozen=True)
class Run:
    """A finished job's results, at its place in a sweep.

    Studies and figures get the ``results`` as ``phases.prepared`` leaves them, without the networks that diverged.
    ``data``, ``model``, ``weights`` and ``make_engine`` need the ``task``. Only the runs that a study tabulates have
    one, because building a task imports the code that its settings name.
    """

    folder: Path
    coordinates: Coordinates
    results: xr.Dataset
    task: Any = None  # the ``Plane`` that made the results

    @property
    def label(self) -> str:
        """The job's swept values, after its folder's name if several were opened, as in "relu, depth=3"."""
        swept = label({key: value for key, value in self.coordinates.items() if key != RUN})
        return ", ".join(filter(None, [str(self.coordinates.get(RUN) or ""), swept]))

    @property
    def settings(self) -> Settings:
        """The settings that produced the results."""
        return stored_settings(self.results)

    @property
    def final(self) -> xr.Dataset:
        """The results at the last epoch."""
        return self.results.isel(epoch=-1, drop=True)

    @property
    def data(self) -> Dataset:
        """The training data. It is not cached here, because a sweep's datasets may not all fit in memory."""
        data = self.task.load_data()
        if data.checksum != self.results.attrs["data_checksum"]:
            raise UserError("The data changed after the command started. Run the command again.")
        return data

    @cached_property
    def model(self) -> Any:
        """The ``Model`` that gives the networks' shape."""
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
        check_weights(self.folder, self.model)
        return read_weights(self.folder / self.results.attrs["weights_folder"])

    def make_engine(self) -> Any:
        """Make an engine that can run the networks."""
        return self.task.make_engine(self.model, self.data, self.task.device)
