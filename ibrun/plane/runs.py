"""Opening plane jobs for studies and figures, from a sweep's folder or from what ``ibrun.load`` returned."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import xarray as xr

from ibrun.errors import UserError
from ibrun.plane.phases import prepared
from ibrun.results.index import Entry, Sweep
from ibrun.results.load import Folder, load, unstack
from ibrun.results.run import Run
from ibrun.results.stored import RESULTS, read_results, stored_settings

Results = xr.Dataset | Folder | list[Folder] | dict[str, Folder]  # loaded, or anything that ``load`` takes

_DIMENSIONS = ("network", "epoch", "layer")
_NEEDED = ("mi_xt", "mi_ty", "at_ceiling", "layer_width", "diverged_at")
_CACHED_JOBS = 40  # The paper's studies and claims open the same jobs many times.


def open_run(folder: Path, job: Entry) -> Run | None:
    """Open a job of the output ``folder``, if it is a finished plane job with a network that did not diverge."""
    path = folder / job.folder / RESULTS
    if not path.exists():
        return None
    status = path.stat()
    results = _opened(path.parent.absolute(), status.st_ino, status.st_mtime_ns)
    return None if results is None else Run(path.parent, job.coordinates, results)


def open_runs(folder: Path, sweep: Sweep) -> list[Run]:
    """Open those jobs of a sweep that ``open_run`` can."""
    runs = [open_run(folder, job) for job in sweep.jobs]
    return [run for run in runs if run is not None]


@lru_cache(maxsize=_CACHED_JOBS)
def _opened(folder: Path, *_version: int) -> xr.Dataset | None:
    """Read and prepare a job's results, once for each version of the file."""
    results = read_results(folder)
    if stored_settings(results)["task"] != "plane" or results.diverged_at.notnull().all():
        return None
    return prepared(results)


def as_dataset(run: Results) -> xr.Dataset:
    """Return results of the information plane, opening them first if a folder was given."""
    results = run if isinstance(run, xr.Dataset | xr.DataArray) else load(run)
    if not isinstance(results, xr.Dataset) or any(name not in results for name in _NEEDED):
        raise UserError(
            "This needs a run of the information plane with all its variables. "
            "Pass what ibrun.run or ibrun.load returned, or a selection such as run.sel(epoch=slice(0, 100))."
        )
    return results


def plane_jobs(run: Results) -> list[Run]:
    """Return each job's results over (network, epoch, layer), without the padding that a sweep's grid added."""
    results = as_dataset(run)
    if "layer" not in results.dims:
        raise UserError("This needs all of a run's layers. Pass the run from before a layer was selected.")
    for dimension in ("network", "epoch"):
        if dimension not in results.dims:
            results = _with_dimension(results, dimension)

    if "noise" in results.coords and "noise" not in results.dims:
        curves = [name for name in results if str(name).startswith("curve_")]
        results = results.drop_vars([*curves, "noise"]).merge(results[curves].expand_dims("noise", axis=-1))

    jobs = [replace(job, results=_without_padding(job.results)) for job in unstack(results)]
    jobs = [job for job in jobs if all(job.results.sizes[dimension] for dimension in _DIMENSIONS)]
    if not jobs:
        raise UserError("This selection holds no results. Select a finished job, and epochs that it measured.")
    return jobs


def plane_runs(run: Results) -> list[Run]:
    """Return the jobs as figures take them. A job whose networks all diverged has nothing to draw, and is left out."""
    runs = [
        replace(job, results=prepared(job.results)) for job in plane_jobs(run) if job.results.diverged_at.isnull().any()
    ]
    if not runs:
        raise UserError("Every network diverged, so there is nothing to draw. Lower optimizer.lr.")
    return runs


def _with_dimension(results: xr.Dataset, dimension: str) -> xr.Dataset:
    """Put back a dimension that selecting one network or one epoch took away."""
    if dimension not in results.coords:
        raise UserError(f"This needs the dimension {dimension}. Pass the run from before it was averaged or dropped.")

    fixed = ["layer_width", "layer_name", "config", "folder", "attributes"]
    if dimension == "epoch":
        fixed += ["ceiling", "diverged_at"]
    varying = results.drop_vars(fixed, errors="ignore").expand_dims(dimension)
    return varying.assign({name: results[name].drop_vars(dimension) for name in fixed if name in results})


def _without_padding(results: xr.Dataset) -> xr.Dataset:
    """Leave out the networks, epochs and layers that only other jobs have."""
    is_own = results.at_ceiling.notnull()  # This variable is missing only in the padding.
    kept = {}
    for dimension in _DIMENSIONS:
        kept[dimension] = is_own.any([other for other in _DIMENSIONS if other != dimension]).values

    own = results.isel(kept).transpose(*_DIMENSIONS, ...)
    return own.assign(at_ceiling=own.at_ceiling.astype(bool), layer_width=own.layer_width.astype(int))
