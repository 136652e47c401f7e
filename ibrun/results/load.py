"""``ibrun.load``: opening a job, a sweep or several of them as one dataset."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.errors import UserError
from ibrun.results.index import Coordinates, Sweep, read_index
from ibrun.results.run import RUN, Run
from ibrun.results.stored import read_results

Folder = str | os.PathLike[str]

_PER_TRAINING = ("weights_folder", "weights_checksum")  # attributes that are untrue of pooled ensembles


def load(
    folder: Folder | Iterable[Folder] | Mapping[str, Folder],
    experiment: str | None = None,
    *,
    ensemble: bool | None = None,
) -> xr.Dataset:
    """Open a job, or a whole sweep with each swept key as a dimension. No code of the run's author is imported.

    Several folders lie along the dimension ``run``, under their names or under the keys of a dict. Where jobs differ
    in layers, epochs or networks, or one is unfinished, the missing values are NaN.

    Args:
        folder: An output folder, a job's folder inside one, or a list or dict of such folders.
        experiment: Which experiment to open, in a folder that holds several, as ``ibrun paper`` makes.
        ensemble: Whether to pool the networks of all the jobs into one ensemble. By default only a list of single jobs
            with equal data and settings and different seeds is pooled. Recordings need ``True``, because ibrun cannot
            tell how their models were trained.

    Example:
        ``ibrun.load("outputs/tishby_12bit").mi_xt.mean("network")`` is I(X;T) in bits, by epoch and layer.
    """
    if isinstance(folder, str | os.PathLike):
        if ensemble:
            return _one_ensemble(open_jobs(by_name([folder]), experiment))
        path = Path(folder).expanduser()
        sweep = _chosen_sweep(path, experiment)
        jobs = [Run(Path(job.folder), job.coordinates, read_results(path / job.folder)) for job in sweep.finished(path)]
        return stack(jobs, axes_of([job.coordinates for job in sweep.jobs]))

    named = folder if isinstance(folder, Mapping) else by_name(folder)
    jobs = open_jobs(named, experiment)
    if ensemble is None:
        ensemble = not isinstance(folder, Mapping) and _differ_only_in_seed(jobs)
    if ensemble:
        return _one_ensemble(jobs)
    return stack(jobs, axes_of([job.coordinates for job in jobs]))


def axes_of(places: list[Coordinates]) -> dict[str, list[Any]]:
    """List the values of each swept key, in the order in which they come."""
    axes: dict[str, dict[Any, None]] = {}
    for place in places:
        for key, value in place.items():
            if value is not None:
                axes.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in axes.items()}


def stack(jobs: list[Run], axes: dict[str, list[Any]]) -> xr.Dataset:
    """Give each swept key a dimension, padded with NaN. A job that does not take a key stands at all its values."""
    if not axes:
        return jobs[0].results

    # The grid is built on positions, because the values of one key may be of several types and cannot be sorted.
    parts: dict[tuple[int, ...], xr.Dataset] = {}
    for job in jobs:
        spans = []
        for key, values in axes.items():
            value = job.coordinates.get(key)
            spans.append(range(len(values)) if value is None else [values.index(value)])
        parts |= dict.fromkeys(product(*spans), _with_own_description(job))

    stacked = xr.concat(list(parts.values()), "job", data_vars="all", join="outer", combine_attrs="drop_conflicts")
    positions = pd.MultiIndex.from_tuples(list(parts), names=list(axes))
    grid = stacked.assign_coords(xr.Coordinates.from_pandas_multiindex(positions, "job")).unstack("job")
    grid = grid.reindex({key: range(len(values)) for key, values in axes.items()})
    return grid.assign_coords({key: pd.Index(values) for key, values in axes.items()}).transpose(*axes, ...)


def unstack(grid: xr.Dataset) -> list[Run]:
    """Take each job out of a grid, or out of a selection from one. The padding of unequal jobs stays in."""
    if "attributes" not in grid:
        return [Run(Path(), {}, grid)]

    keys = [str(key) for key in grid.attributes.dims]
    values = {key: grid[key].values.tolist() for key in keys}
    jobs: dict[str, Run] = {}
    for position in np.ndindex(grid.attributes.shape):
        selection = dict(zip(keys, position, strict=True))
        cell = grid.isel(selection, drop=True)
        folder = cell.folder.item()
        if not isinstance(folder, str):  # no finished job stands here
            continue

        place = {key: values[key][selection[key]] for key in keys}
        if folder in jobs:  # it stands at several values of a key that it does not take
            first = jobs[folder]
            shared = {key: value if value == first.coordinates[key] else None for key, value in place.items()}
            jobs[folder] = replace(first, coordinates=shared)
        else:
            jobs[folder] = Run(Path(folder), place, _as_described(cell))
    return list(jobs.values())


def _with_own_description(job: Run) -> xr.Dataset:
    """Keep in variables what a grid would lose: the job's attributes, and which variables are its own."""
    attributes = {name: np.asarray(value).tolist() for name, value in job.results.attrs.items()}
    config = attributes.pop("config")
    attributes["variables"] = [str(name) for name in job.results.data_vars]
    return job.results.assign(config=config, folder=job.folder.as_posix(), attributes=json.dumps(attributes))


def _as_described(cell: xr.Dataset) -> xr.Dataset:
    """Undo ``_with_own_description``."""
    attributes = json.loads(cell.attributes.item())
    own = [name for name in attributes.pop("variables") if name in cell]
    results = cell[own]
    results.attrs = attributes | {"config": cell.config.item()}
    return results


def by_name(folders: Iterable[Folder]) -> dict[str, Folder]:
    """Name each folder by as few of the last parts of its path as tell them all apart."""
    paths = list(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return {Path(*path.parts[-length:]).as_posix(): path for path in paths}


def open_jobs(folders: Mapping[str, Folder], experiment: str | None) -> list[Run]:
    """Read the finished jobs of several folders. Each has its folder's name as the coordinate ``run``."""
    jobs = []
    for name, folder in folders.items():
        path = Path(folder).expanduser()
        for job in _chosen_sweep(path, experiment).finished(path):
            own = path / job.folder
            jobs.append(Run(Path(os.path.normpath(own)), {RUN: name} | job.coordinates, read_results(own)))
    if not jobs:
        raise UserError("There is no folder to open. Give at least one.")

    tasks = sorted({job.settings["task"] for job in jobs})
    if len(tasks) > 1:
        raise UserError(f"These folders hold different tasks ({', '.join(tasks)}). Give folders of one task.")
    return jobs


def _chosen_sweep(folder: Path, experiment: str | None) -> Sweep:
    """Find the experiment that is meant, and check that it has results."""
    index = read_index(folder)
    if not index.sweeps:
        raise UserError(f"{folder} holds a comparison, and no results. Give the folders that it compares.")

    is_job = not index.command  # a job's own folder does not know its experiment
    sweeps = [sweep for sweep in index.sweeps if is_job or experiment in (None, sweep.experiment)]
    if len(sweeps) != 1:
        names = ", ".join(sweep.experiment for sweep in index.sweeps)
        raise UserError(f"Choose an experiment of {folder} with experiment=NAME: {names}.")
    if not sweeps[0].finished(folder):
        raise UserError(f"No job in {folder} has finished. Run its command again: {index.command}")
    return sweeps[0]


def _differ_only_in_seed(jobs: list[Run]) -> bool:
    """Say whether these are single plane jobs with equal data and settings, each with a seed of its own."""
    settings = [job.settings for job in jobs]
    if any(list(job.coordinates) != [RUN] for job in jobs) or settings[0]["task"] != "plane":
        return False
    if len(jobs) == 1:
        return True

    seeds = [each.get("seed") for each in settings]  # a recording has none
    if None in seeds or len(set(seeds)) < len(jobs):
        return False

    descriptions = []
    for job, own_settings in zip(jobs, settings, strict=True):
        data = job.results.attrs["data_checksum"]
        descriptions.append((own_settings | {"seed": None}, data, _measurement(job.results)))
    return all(description == descriptions[0] for description in descriptions)


def _measurement(results: xr.Dataset) -> dict[str, Any]:
    """Describe what was measured and how. The jobs of one ensemble must agree in all of it."""
    return {
        "estimator": results.attrs["estimator"],
        "measured epochs": results.epoch.values.tolist(),
        "layers": results.layer_width.values.tolist(),
        "variables": sorted(map(str, results.variables)),
    }


def _one_ensemble(jobs: list[Run]) -> xr.Dataset:
    """Pool the networks of several jobs, and number them anew. The attributes are those of the first job."""
    first = jobs[0]
    if first.settings["task"] != "plane":
        raise UserError("ensemble=True pools only runs of the information plane. Leave it out.")

    expected = _measurement(first.results)
    trainings: dict[str, Run] = {}
    for job in jobs:
        differences = [name for name, value in _measurement(job.results).items() if value != expected[name]]
        if differences:
            raise UserError(
                f"{first.folder} and {job.folder} differ in their {' and '.join(differences)}, so they cannot be one "
                "ensemble. Leave out ensemble=True to open them side by side."
            )
        twin = trainings.setdefault(job.results.attrs.get("weights_checksum", job.folder), job)
        if twin is not job:
            raise UserError(f"{twin.folder} and {job.folder} hold the same networks. Give only one of them.")

    parts = [job.results for job in jobs]
    joined = xr.concat(parts, "network", data_vars="minimal", coords="minimal", compat="override", join="exact")
    joined.attrs = {name: value for name, value in first.results.attrs.items() if name not in _PER_TRAINING}
    return joined.assign_coords(network=np.arange(joined.sizes["network"]))
