"""``ibrun.load``: opening a job or a whole sweep as one dataset."""

from itertools import product
from pathlib import Path

import pandas as pd
import xarray as xr

from ibrun.errors import UserError
from ibrun.runner.index import Sweep, read_index
from ibrun.runner.results import read_results


def load(folder: str | Path, experiment: str | None = None) -> xr.Dataset:
    """Open a job, or a whole sweep with each swept key as a dimension. No code of the run's author is imported.

    Where jobs differ in layers, epochs or networks, or one is unfinished, the gaps are NaN.

    Args:
        folder: An output folder, or a job's folder inside one.
        experiment: Which experiment to open, in a folder that holds several, as ``ibrun paper`` makes.

    Example:
        ``ibrun.load("outputs/tishby_12bit").mi_xt.mean("network")`` is I(X;T) in bits, by epoch and layer.
    """
    folder = Path(folder).expanduser()
    index = read_index(folder)
    sweeps = [sweep for sweep in index.sweeps if experiment in (None, sweep.experiment)]
    if len(sweeps) != 1:
        names = ", ".join(sweep.experiment for sweep in index.sweeps)
        raise UserError(f"Choose an experiment of {folder} with load(folder, experiment=...): {names}.")

    jobs = sweeps[0].finished(folder)
    if not jobs:
        raise UserError(f"No job in {folder} has finished. Run its command again: {index.command}")
    if not jobs[0].coordinates:
        return read_results(folder / jobs[0].folder)
    return _stack(folder, sweeps[0])


def _stack(folder: Path, sweep: Sweep) -> xr.Dataset:
    """Put a sweep's jobs on a grid. A job that does not take a key stands at each of that key's values."""
    axes = {}
    for key in sweep.jobs[0].coordinates:
        values = [job.coordinates[key] for job in sweep.jobs]
        axes[key] = [value for value in dict.fromkeys(values) if value is not None]

    parts = []
    places = []
    for job in sweep.finished(folder):
        results = read_results(folder / job.folder)
        results = results.assign(config=results.attrs["config"], folder=job.folder)
        spans = [axes[key] if value is None else [value] for key, value in job.coordinates.items()]
        for place in product(*spans):
            parts.append(results)
            places.append(place)

    stacked = xr.concat(parts, "job", data_vars="all", join="outer", combine_attrs="drop_conflicts")
    grid = pd.MultiIndex.from_tuples(places, names=list(axes))
    unstacked = stacked.assign_coords(xr.Coordinates.from_pandas_multiindex(grid, "job")).unstack("job")
    return unstacked.reindex(axes).transpose(*axes, ...)
