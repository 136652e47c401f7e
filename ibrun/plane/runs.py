"""A sweep's finished plane jobs, opened for comparison."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import xarray as xr

from ibrun.options.building import Settings
from ibrun.plane.phases import prepared
from ibrun.runner.index import Coordinates, Entry, Sweep, label
from ibrun.runner.results import RESULTS, read_results, stored_settings

_REMEMBERED = 40  # jobs; the paper's studies and claims open the same ones again and again


@dataclass(frozen=True)
class Run:
    """A finished job, at its place in a sweep."""

    folder: Path
    coordinates: Coordinates
    results: xr.Dataset  # as ``phases.prepared`` leaves them

    @property
    def label(self) -> str:
        """Its swept values, as in "depth=3"."""
        return label(self.coordinates)

    @property
    def settings(self) -> Settings:
        """The settings that produced it."""
        return stored_settings(self.results)

    @property
    def final(self) -> xr.Dataset:
        """Its results at the last epoch."""
        return self.results.isel(epoch=-1, drop=True)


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


@lru_cache(maxsize=_REMEMBERED)
def _opened(folder: Path, *_version: int) -> xr.Dataset | None:
    """Read and prepare a job's results, once for each version of the file."""
    results = read_results(folder)
    if stored_settings(results)["task"] != "plane" or results.diverged_at.notnull().all():
        return None
    return prepared(results)
