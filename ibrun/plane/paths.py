"""Runs as the tidy tables that figures are drawn from. The column ``run`` tells a sweep's jobs apart."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.plane import phases
from ibrun.results.run import Run
from ibrun.training.schedule import nearest_epochs

ANIMATION_FRAMES = 100


def by_label(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Join tables end to end, with each one's label in a first column named ``run``."""
    joined = pd.concat(tables, names=["run"])
    return joined.reset_index("run").reset_index(drop=True)


def stacked(table: Callable[[Run], pd.DataFrame], runs: list[Run]) -> pd.DataFrame:
    """Make a table of each run and join them, as in ``stacked(mean_paths, runs)``."""
    return by_label({run.label: table(run) for run in runs})


def frame(variables: xr.Dataset) -> pd.DataFrame:
    """Turn variables into a table, sorted by epoch, then network, then layer. The figures rely on that order."""
    order = [dimension for dimension in ("epoch", "network", "layer") if dimension in variables.dims]
    return variables.to_dataframe(order).reset_index()


def _with_ceiling(table: pd.DataFrame, results: xr.Dataset) -> pd.DataFrame:
    """Add the ceiling of I(X;T) and its name, H(Y) if it was stored, and whether the values are bounds."""
    return table.assign(
        ceiling=float(results.ceiling.mean()),
        ceiling_name=phases.ceiling_name(results),
        label_entropy=phases.label_entropy(results),
        bounds=phases.are_bounds(results),
    )


def _with_events(table: pd.DataFrame, results: xr.Dataset) -> pd.DataFrame:
    """Add the median epochs of the transition and the onset. If most networks lack one, its None becomes NaN."""
    return table.assign(
        transition_epoch=np.float64(phases.typical(phases.transition(results))),
        onset_epoch=np.float64(phases.typical(phases.onset(results))),
        gradient_noise=phases.has_gradient_noise(results),
    )


def mean_information(results: xr.Dataset) -> xr.Dataset:
    """Return the means over networks of I(X;T) and I(T;Y), with their bounds and their standard errors."""
    return results[[name for name in results if str(name).startswith("mi_")]].mean("network")


def mean_paths(run: Run) -> pd.DataFrame:
    """Return each layer's point in the plane, in bits, as a mean over networks, with a row for each epoch and layer.

    Columns such as ``mi_xt_p10`` and ``mi_xt_p90`` give the networks' range.
    """
    means = mean_information(run.results)
    means["at_ceiling"] = phases.at_ceiling(run.results)
    for name in ("mi_xt", "mi_ty"):
        bits = run.results[name].transpose("network", ...)
        for percentile in (10, 90):
            means[f"{name}_p{percentile}"] = (bits.dims[1:], np.percentile(bits.values, percentile, axis=0))
    return _with_events(_with_ceiling(frame(means), run.results), run.results)


def network_points(run: Run, positions: np.ndarray) -> pd.DataFrame:
    """Return every network's layers in the plane, in bits, at these positions among the run's epochs."""
    points = run.results[["mi_xt", "mi_ty", "at_ceiling"]].isel(epoch=positions)
    return _with_ceiling(frame(points), run.results)


def animation_frames(run: Run) -> pd.DataFrame:
    """Return every network's layers at the log-spaced epochs that an animation shows."""
    return network_points(run, nearest_epochs(run.results.epoch.values, ANIMATION_FRAMES))


def end_points(run: Run) -> pd.DataFrame:
    """Return the mean and standard deviation over networks of each layer's final point, in bits."""
    final = run.final[["mi_xt", "mi_ty"]]
    spread = final.std("network").rename(mi_xt="mi_xt_std", mi_ty="mi_ty_std")
    ends = final.mean("network").merge(spread)
    ends["at_ceiling"] = phases.at_ceiling(run.final)
    return _with_ceiling(frame(ends), run.results)


def gradient_paths(run: Run) -> pd.DataFrame:
    """Return medians over networks of the gradient's mean and std, each over the weight norm, and of the SNR."""
    results = run.results
    gradients = phases.gradient_moments(results) / results.weight_norm
    gradients["snr"] = phases.layer_snr(results)
    gradients["network_snr"] = phases.network_snr(results)
    medians = gradients.median("network", skipna=False)
    medians["layer_name"] = results.layer_name
    return _with_events(frame(medians), results)
