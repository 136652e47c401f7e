"""``ibrun.select_layer``, ``ibrun.phases`` and ``ibrun.summary``, which analyse results network by network."""

from dataclasses import replace

import pandas as pd
import xarray as xr

from ibrun.errors import UserError
from ibrun.plane import phases as definitions
from ibrun.plane.runs import Results, as_dataset, plane_jobs
from ibrun.results.load import stack

_OF_A_NETWORK = ("learned", "diverged_at", "train_accuracy", "test_accuracy", "train_loss", "test_loss")
_FROM_THE_END = {"output": 1, "last_hidden": 2}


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
