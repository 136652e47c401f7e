"""Analysing loaded plane jobs: opening them as runs, ``ibrun.select_layer``, ``ibrun.phases`` and ``ibrun.summary``."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import pandas as pd
import xarray as xr

from ibrun.errors import UserError
from ibrun.plane import phases as definitions
from ibrun.plane.phases import prepared
from ibrun.results.index import Entry, Sweep
from ibrun.results.load import Folder, load, stack, unstack
from ibrun.results.run import Run
from ibrun.results.stored import RESULTS, read_results, stored_settings

Results = xr.Dataset | Folder | list[Folder] | dict[str, Folder]  # loaded, or anything that ``load`` takes

_DIMENSIONS = ("network", "epoch", "layer")
_NEEDED = ("mi_xt", "mi_ty", "at_ceiling", "layer_width", "diverged_at")
_OF_A_NETWORK = ("learned", "diverged_at", "train_accuracy", "test_accuracy", "train_loss", "test_loss")
_FROM_THE_END = {"output": 1, "last_hidden": 2}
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


def select_layer(run: xr.Dataset, which: str) -> xr.Dataset:
    """Select each job's output or last hidden layer, whatever its number is in that job.

    The result has no dimension ``layer``. It is NaN for a network without such a layer.

    Args:
        run: What ``ibrun.run``, ``ibrun.load`` or ``ibrun.phases`` returned, or a selection from it.
        which: ``"output"`` or ``"last_hidden"``.

    Example:
        ``ibrun.select_layer(run, "output").mi_ty.mean("network")`` is I(T;Y) in bits, by depth and epoch.
    """
    if which not in _FROM_THE_END:
        raise UserError(f'select_layer takes "output" or "last_hidden", not {which!r}. For a number: run.sel(layer=1).')
    if not isinstance(run, xr.Dataset) or "layer_width" not in run or "layer" not in run.dims:
        raise UserError(
            'select_layer needs a whole run. Pick the variable afterwards: select_layer(run, "output").mi_xt'
        )

    position = run.layer_width.notnull().sum("layer") - _FROM_THE_END[which]
    selected = run.drop_vars("layer").isel(layer=position.clip(min=0))
    if (position >= 0).all():
        return selected

    by_layer = [name for name in run.data_vars if "layer" in run[name].dims]
    return selected.assign(selected[by_layer].where(position >= 0))


def phases(run: Results) -> xr.Dataset:
    """Return each network's gradient signal-to-noise ratio and its phases, over the same dimensions as ``run``.

    The variables are ``snr`` by epoch and layer, ``network_snr`` by epoch, ``compressed_bits`` by layer, and
    ``transition_epoch``, ``onset_epoch`` and ``learned``. What a network does not have is NaN. Layers that have a
    curve also get ``compression_noise``, the relative variance at which their compression is proved.

    Args:
        run: What ``ibrun.run`` or ``ibrun.load`` returned, a selection from it, or a folder.

    Example:
        ``ibrun.phases(run).network_snr.median("network").plot(xscale="log", yscale="log")``
    """
    results = as_dataset(run)
    jobs = [replace(job, results=_phases_of(job.results)) for job in plane_jobs(results)]
    swept = results.config.dims if "config" in results else ()
    axes = {str(key): results[key].values.tolist() for key in swept}
    return stack(jobs, axes).drop_vars(["config", "folder", "attributes"], errors="ignore").drop_attrs(deep=False)


def summary(run: Results) -> pd.DataFrame:
    """Return a table with a row for each network: its job's swept keys, its phases, and where it ended.

    Accuracies, losses (in nats), ``snr`` and information (in bits) are those of the last epoch. Information is given
    for the output and for the last hidden layer. A network that diverged keeps its row, with ``diverged_at``.

    Args:
        run: What ``ibrun.run`` or ``ibrun.load`` returned, a selection from it, or a folder.

    Example:
        ``ibrun.summary(run).groupby("architecture.depth").test_accuracy.mean()``
    """
    rows = []
    for job in plane_jobs(run):
        rows += [job.coordinates | row for row in network_table(job.results).to_dict("records")]
    return pd.DataFrame(rows)


def _phases_of(results: xr.Dataset) -> xr.Dataset:
    """Find the phases of one job's networks, exactly as its ``summary.json`` does."""
    found = xr.Dataset(coords={name: results[name] for name in ("network", "epoch", "layer")}, attrs=results.attrs)
    found["layer_width"] = results.layer_width
    found["snr"] = definitions.layer_snr(results)
    found["network_snr"] = definitions.network_snr(results)

    # The networks that diverged are analysed too and then set to NaN, because all of them may have diverged.
    is_finite = results.diverged_at.isnull()
    thinned = definitions.prepared(results.assign(diverged_at=results.diverged_at.where(False)))
    found["learned"] = definitions.learned(thinned) & is_finite
    if definitions.lacks_training_loss(results).all():
        found["learned"] = found.learned.where(False)
    found["transition_epoch"] = definitions.transition(thinned).where(is_finite)
    found["onset_epoch"] = definitions.onset(thinned).where(is_finite)
    found["compressed_bits"] = definitions.compression(thinned).where(is_finite).assign_attrs(units="bits")
    if definitions.searches_noises(thinned):
        found["compression_noise"] = definitions.compression_noise(thinned)
    return found


def network_table(results: xr.Dataset) -> pd.DataFrame:
    """Return the rows that ``summary`` gives for one job."""
    final = results.merge(_phases_of(results), compat="override").isel(epoch=-1, drop=True)

    columns = {name: final[name] for name in (*_OF_A_NETWORK, "transition_epoch", "onset_epoch")}
    columns["snr"] = final.network_snr
    for which in ("output", "last_hidden"):
        layer = select_layer(final, which)
        for name in ("mi_xt", "mi_xt_lower", "mi_ty", "mi_ty_noiseless", "compressed_bits"):
            if name in layer:
                columns[f"{which}_{name}"] = layer[name]
    return pd.DataFrame({"network": final.network.values} | {name: value.values for name, value in columns.items()})
