"""Records that are saved one by one, beside a ``results.nc`` that would take too long to write again for each.

The journal has a line of JSON for each record, with the values of the variables that a record can change.
"""

import json
from pathlib import Path

import numpy as np
import xarray as xr

JOURNAL = "records.jsonl"


def append_to_journal(folder: Path, latest: xr.Dataset) -> None:
    """Add results of a single epoch to the folder's journal."""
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

    *whole_lines, _ = text.split("\n")  # a kill may have cut the last one short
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
