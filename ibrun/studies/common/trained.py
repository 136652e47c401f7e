"""Running a finished job's stored networks again, and the distribution of the rows that they were measured on."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ibrun.estimators.estimator import LayerValues, split_layers
from ibrun.plane.task import Setup
from ibrun.results.run import Run
from ibrun.training.engine import Engine, training_rows

FLOAT = 4  # bytes
DOUBLE = 8
_JOINT_COPIES = 4  # of p(x,y): as it is grouped, summed and normalised


def measured_rows_of(run: Run, network: int) -> NDArray[np.uint32]:
    """Return the rows of the dataset on which this network's information was measured."""
    from ibrun.plane.meter import view_of

    data = run.data
    sample = training_rows(data, run.task.seed, network, run.examples)
    return view_of(data, sample, run.results.attrs["measured_on"]).measured_rows


def layers_of(run: Run, engine: Engine, network: int, position: int, rows: NDArray[np.uint32]) -> list[LayerValues]:
    """Run one network on these rows, with its weights at a ``position`` among the ``weight_epochs``."""
    parameters = np.array(run.weights[position, network][None])
    probe = engine.probe(parameters, rows, kept=range(len(rows)))
    return split_layers(probe.activations, run.model.measured_layers, engine.device)


def joint_of(run: Run) -> NDArray[np.float64]:
    """Return p(x,y) as (input, class), over the distinct inputs among the first network's measured rows."""
    data = run.data
    rows = measured_rows_of(run, run.first_network)
    targets = pd.DataFrame(data.targets[rows], dtype=float)
    counts = targets.groupby(data.row_hashes[rows], sort=False).sum().to_numpy()
    return counts / counts.sum()


def joint_bytes(setup: Setup) -> float:
    """Estimate the memory that ``joint_of`` takes."""
    return _JOINT_COPIES * DOUBLE * setup.measured_rows * len(setup.data.classes)
