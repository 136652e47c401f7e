"""A job's stored files, ``results.nc`` and ``weights.npy``: writing them and reading them back."""

import hashlib
import io
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError, explain
from ibrun.options.building import Settings
from ibrun.results import format_1
from ibrun.results.files import replacing
from ibrun.version import VERSION

if TYPE_CHECKING:
    import xarray as xr


FORMAT_VERSION = 2
RESULTS = "results.nc"
WEIGHTS = "weights.npy"
SUMMARY = "summary.json"
JOURNAL = "records.jsonl"
_LIBRARIES = ("numpy", "numba", "torch", "scipy", "xarray")


def write_results(
    folder: Path, results: xr.Dataset, settings: Settings, captions: dict[str, str], data_checksum: str
) -> None:
    """Store results with all that is needed to say later how they were made."""
    libraries = {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}
    stamped = results.assign_attrs(
        format_version=FORMAT_VERSION,
        ibrun_version=VERSION,
        config=json.dumps(settings),
        captions=json.dumps(captions),
        data_checksum=data_checksum,
        library_versions=json.dumps(libraries),
    )

    # With a checksum on each array of numbers, HDF5 notices damage as it reads.
    encoding: dict[Any, dict[str, bool]] = {}
    for name, variable in stamped.variables.items():
        if variable.ndim and variable.size and variable.dtype.kind in "fib":
            encoding[name] = {"fletcher32": True}

    with replacing(folder / RESULTS) as file:
        file.write(stamped.to_netcdf(engine="h5netcdf", encoding=encoding))


def read_results(folder: Path) -> xr.Dataset:
    """Read a job's results, of this format or an earlier one."""
    import xarray as xr  # imported late, as it takes longer than planning a command

    path = folder / RESULTS
    try:
        # The file is closed at once, as Windows lets no other process replace it while it is open.
        results = xr.load_dataset(io.BytesIO(path.read_bytes()), engine="h5netcdf", decode_timedelta=False)
        stored_format = int(results.attrs["format_version"])
        check_format(path, stored_format)
        return format_1.migrate_results(results) if stored_format == 1 else with_journal(results, folder)
    except PermissionError as error:
        raise UserError(explain(error)) from error
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise UserError(
            f"{path} is missing, damaged or not an ibrun file ({error}). Run its command again with fresh=true."
        ) from error


def check_format(path: Path, stored_format: int) -> None:
    """Refuse a file from a later ibrun."""
    if stored_format > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {stored_format}, and this ibrun reads up to {FORMAT_VERSION}. Upgrade ibrun."
        )


def stored_settings(results: xr.Dataset) -> Settings:
    """Return the settings that produced these results."""
    return json.loads(results.attrs["config"])


def stored_captions(results: xr.Dataset) -> dict[str, str]:
    """Return the caption of each of the job's options, by group."""
    return json.loads(results.attrs["captions"])


def weights_checksum(folder: Path) -> str:
    """Hash a folder's ``weights.npy``."""
    with (folder / WEIGHTS).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_weights(folder: Path) -> NDArray[np.float32]:
    """Map a folder's weights from disk, as (epoch, network, parameter) at the results' ``weight_epochs``."""
    try:
        return np.load(folder / WEIGHTS, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise damaged_weights(folder) from error


def check_weights(folder: Path, model: Any) -> None:
    """Raise a UserError unless a finished job's weights are the ones behind its results."""
    results = read_results(folder)
    place = folder / results.attrs["weights_folder"]
    weights = read_weights(place)
    checksum = results.attrs.get("weights_checksum")
    is_intact = weights_checksum(place) == checksum if checksum else format_1.weights_match(results, weights, model)
    if not is_intact:
        raise damaged_weights(place)


def damaged_weights(folder: Path) -> UserError:
    """Make the error for weights that are not the ones that a job stored."""
    return UserError(f"{folder / WEIGHTS} is missing, damaged or from another training. Train again with fresh=true.")


def append_to_journal(folder: Path, latest: xr.Dataset) -> None:
    """Add results of a single epoch to the folder's journal, as one line of JSON.

    A ``Recorder`` saves each record in this way, because writing ``results.nc`` again every time would be slow.
    """
    values = {name: each.values.tolist() for name, each in latest.variables.items() if "epoch" in each.dims}
    values["diverged_at"] = latest.variables["diverged_at"].values.tolist()
    with (folder / JOURNAL).open("a", encoding="utf-8") as file:
        file.write(json.dumps(values) + "\n")


def with_journal(results: xr.Dataset, folder: Path) -> xr.Dataset:
    """Extend stored results by the later records of the folder's journal, if it has one."""
    try:
        text = (folder / JOURNAL).read_text("utf-8")
    except FileNotFoundError:
        return results

    *whole_lines, _ = text.split("\n")  # a kill may have cut the last line short
    records = [json.loads(line) for line in whole_lines]
    records = [record for record in records if record["epoch"][0] > results.epoch.values[-1]]
    if not records:
        return results

    epochs = np.concatenate([results.epoch.values, *(record["epoch"] for record in records)])
    extended = results.reindex(epoch=epochs)
    for name, variable in results.data_vars.items():
        if "epoch" in variable.dims:
            parts = [variable.values, *(np.array(record[name], variable.dtype) for record in records)]
            extended[name] = (variable.dims, np.concatenate(parts, variable.dims.index("epoch")), variable.attrs)

    diverged_at = np.fmin.reduce([results.diverged_at.values, *(record["diverged_at"] for record in records)])
    return extended.assign(diverged_at=results.diverged_at.copy(data=diverged_at))
