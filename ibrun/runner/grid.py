"""Several jobs' results as one dataset with a dimension for each swept key, and the way back."""

import json
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.runner.index import Coordinates


class Placed(NamedTuple):
    """A job's results, at its place in a sweep."""

    coordinates: Coordinates
    folder: str
    results: xr.Dataset


def axes_of(places: list[Coordinates]) -> dict[str, list[Any]]:
    """List the values of each swept key, in the order in which they come."""
    axes: dict[str, dict[Any, None]] = {}
    for place in places:
        for key, value in place.items():
            if value is not None:
                axes.setdefault(key, {})[value] = None
    return {key: list(values) for key, values in axes.items()}


def stack(jobs: list[Placed], axes: dict[str, list[Any]]) -> xr.Dataset:
    """Put jobs on a grid. Gaps are NaN, and a job that does not take a key stands at each of that key's values."""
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


def unstack(grid: xr.Dataset) -> list[Placed]:
    """Take each job out of a grid, or out of a selection from one. The gaps of unequal jobs stay in."""
    if "attributes" not in grid:
        return [Placed({}, "", grid)]

    keys = [str(key) for key in grid.attributes.dims]
    values = {key: grid[key].values.tolist() for key in keys}
    jobs: dict[str, Placed] = {}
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
            jobs[folder] = first._replace(coordinates=shared)
        else:
            jobs[folder] = Placed(place, folder, _as_described(cell))
    return list(jobs.values())


def _with_own_description(job: Placed) -> xr.Dataset:
    """Keep in variables what a grid would lose: the job's attributes, and which variables are its own."""
    attributes = {name: np.asarray(value).tolist() for name, value in job.results.attrs.items()}
    config = attributes.pop("config")
    attributes["variables"] = [str(name) for name in job.results.data_vars]
    return job.results.assign(config=config, folder=job.folder, attributes=json.dumps(attributes))


def _as_described(cell: xr.Dataset) -> xr.Dataset:
    """Undo ``_with_own_description``."""
    attributes = json.loads(cell.attributes.item())
    own = [name for name in attributes.pop("variables") if name in cell]
    results = cell[own]
    results.attrs = attributes | {"config": cell.config.item()}
    return results
