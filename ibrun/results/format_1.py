"""Reading format 1, in which version 0.1.0 stored its results. The migrations add what it lacked."""

import json
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ibrun.results.files import checksum, slug

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_PANELS_PER_PAGE = 36
# The tables that each study wrote beside its main one.
_FURTHER_TABLES = {
    "figure_2": ("printed",),
    "figure_3": ("printed",),
    "figure_5": ("printed",),
    "figure_6": ("networks", "curve"),
    "figure_7": ("printed",),
    "figure_8": ("gradients", "printed"),
    "batch_size": ("summary",),
    "depth_time": ("networks", "summary"),
    "weight_diffusion": ("networks", "summary"),
    "tanh_vs_relu": ("gradients",),
    "ib_curve": ("curve", "hard", "summary"),
    "finite_sample": ("summary",),
    "information_measures": ("summary",),
    "data_processing": ("summary",),
    "estimators": ("paths", "summary"),
}


def migrate_results(results: xr.Dataset) -> xr.Dataset:
    """Add the options' captions and the layers' names, and note that training samples were drawn row by row."""
    captions = _captions(json.loads(results.attrs["config"]))
    results = results.assign_attrs(captions=json.dumps(captions), split_by_input=0)
    if "layer" in results.coords:
        names = [f"layer {number}" for number in results.layer.values[:-1]]
        results["layer_name"] = ("layer", [*names, "output"])
    return results


def _captions(config: dict[str, Any]) -> dict[str, str]:
    """Describe the dataset, the network and the optimiser from the stored settings."""
    if "dataset" not in config:  # a recording of a model that its owner trained
        return {}

    dataset = PurePath(config["dataset"]["path"] or config["dataset"]["name"]).name
    if config["dataset"]["shuffle_labels"]:
        dataset += " with shuffled labels"

    architecture = config["architecture"]
    widths = architecture["widths"]
    depth = len(widths) if architecture["depth"] is None else architecture["depth"]
    hidden = (widths + widths[-1:] * depth)[:depth]
    shape = f"hidden widths {'-'.join(map(str, hidden)) or 'none'}"
    if architecture["channels"]:
        shape = f"convolutions {'-'.join(map(str, architecture['channels']))}, then {shape}"
    activation = architecture["activation"]
    if architecture["quantize_bits"]:
        activation += f" in {architecture['quantize_bits']} bits"

    keys = config["optimizer"]
    optimizer = f"{keys['name'].upper().replace('ADAM', 'Adam')} {keys['lr']:g}"
    for key in ("noise", "weight_decay", "clip"):
        if keys[key]:
            optimizer += f", {key.replace('_', ' ')} {keys[key]:g}"

    return {"dataset": dataset, "architecture": f"{shape} · {activation}", "optimizer": optimizer}


def migrate_table(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns that a study's table of points in the plane lacked. Any other table is returned as it is."""
    if "ceiling_name" in table and "bounds" not in table:
        return table.assign(bounds=False, label_entropy=np.nan)
    return table


def weights_match(results: xr.Dataset, weights: NDArray[np.float32], model: Any) -> bool:
    """Say whether these weights have the norms that the results hold, since format 1 has no checksum of weights."""
    kept = results.attrs["weight_epochs"]
    if weights.shape != (len(kept), results.sizes["network"], model.size):
        return False
    for epoch, ensemble in zip(kept, weights, strict=True):
        if epoch in results.epoch:
            stored = results.weight_norm.sel(epoch=epoch).values
            finite = np.isfinite(stored)
            if not np.allclose(model.weight_norms(ensemble)[finite], stored[finite], rtol=1e-5):
                return False
    return True


def migrate_index(folder: Path, stored: dict[str, Any]) -> dict[str, Any]:
    """Add the record of written files, give each study its name as its settings, and truth values their type."""
    truth = {"true": True, "false": False}
    for sweep in stored["sweeps"]:
        for job in sweep["jobs"]:
            job["coordinates"] = {key: truth.get(value, value) for key, value in job["coordinates"].items()}

    names = _written_names(stored)
    files = {name: [checksum((folder / name).read_bytes())] for name in names if (folder / name).is_file()}
    sweeps = [sweep | {"study": sweep["study"] and {"name": sweep["study"]}} for sweep in stored["sweeps"]]
    return stored | {"sweeps": sweeps, "files": files, "jobs": {}, "trainings": {}}


def _written_names(stored_index: dict[str, Any]) -> list[str]:
    """List the files that 0.1.0 wrote beside an index, which it did not record."""
    names = ["report.html", "claims.csv"] if stored_index["report"] else []
    for sweep in stored_index["sweeps"]:
        stem = slug(sweep["experiment"])
        figures = []
        jobs = len(sweep["jobs"])
        if sweep["study"]:
            names += [f"{stem}.csv", *(f"{stem}_{table}.csv" for table in _FURTHER_TABLES.get(sweep["study"], ()))]
        if sweep["study"] == "animation":
            names += [f"{stem}.gif", *(f"{stem}_{number}.gif" for number in range(2, jobs + 1))]
        elif sweep["study"]:
            figures.append(stem)

        if jobs > 1 and not stored_index["report"]:
            comparison = "comparison" if len(stored_index["sweeps"]) == 1 else f"comparison_{stem}"
            names.append(f"{comparison}.csv")
            pages = ["", *(f"_{page}" for page in range(2, (jobs - 1) // _PANELS_PER_PAGE + 2))]
            figures += [f"{comparison}{part}{page}" for part in ("", "_outcomes") for page in pages]
        names += [f"{figure}.{kind}" for figure in figures for kind in ("png", "pdf")]
    return names
