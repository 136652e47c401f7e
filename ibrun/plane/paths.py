"""Runs as the tidy tables that figures are drawn from. The column ``run`` tells a sweep's jobs apart."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from ibrun.plane import phases
from ibrun.plane.summary import are_bounds, ceiling_name, label_entropy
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


def _with_ceiling(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Add the ceiling of I(X;T) and its name, H(Y) if it was stored, and whether the values are bounds."""
    results = run.results
    return table.assign(
        ceiling=float(results.ceiling.mean()),
        ceiling_name=ceiling_name(results),
        label_entropy=label_entropy(results),
        bounds=are_bounds(results),
    )


def _with_events(table: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Add the median epochs of the transition and the onset, each NaN if most networks lack it."""
    transition = phases.typical(phases.transition(run.results))
    onset = phases.typical(phases.onset(run.results))
    return table.assign(
        transition_epoch=np.nan if transition is None else transition,
        onset_epoch=np.nan if onset is None else onset,
        gradient_noise=phases.has_gradient_noise(run.results),
    )


def mean_paths(run: Run) -> pd.DataFrame:
    """Return each layer's place in the plane, in bits, as a mean over networks, with a row for each epoch and layer.

    Columns such as ``mi_xt_p10`` and ``mi_xt_p90`` give the networks' range.
    """
    information = [name for name in run.results if str(name).startswith("mi_")]
    means = run.results[information].mean("network")
    means["at_ceiling"] = phases.at_ceiling(run.results)
    for name in ("mi_xt", "mi_ty"):
        bits = run.results[name].transpose("network", ...)
        for percentile in (10, 90):
            means[f"{name}_p{percentile}"] = (bits.dims[1:], np.percentile(bits.values, percentile, axis=0))
    return _with_events(_with_ceiling(frame(means), run), run)


def network_points(run: Run, positions: np.ndarray) -> pd.DataFrame:
    """Return every network's layers in the plane, in bits, at these positions among the run's epochs."""
    points = run.results[["mi_xt", "mi_ty", "at_ceiling"]].isel(epoch=positions)
    return _with_ceiling(frame(points), run)


def animation_frames(run: Run) -> pd.DataFrame:
    """Return every network's layers at the log-spaced epochs that an animation shows."""
    return network_points(run, nearest_epochs(run.results.epoch.values, ANIMATION_FRAMES))


def end_points(run: Run) -> pd.DataFrame:
    """Return the mean and standard deviation over networks of each layer's last place, in bits."""
    final = run.final[["mi_xt", "mi_ty"]]
    spread = final.std("network").rename(mi_xt="mi_xt_std", mi_ty="mi_ty_std")
    ends = final.mean("network").merge(spread)
    ends["at_ceiling"] = phases.at_ceiling(run.final)
    return _with_ceiling(frame(ends), run)


def gradient_paths(run: Run) -> pd.DataFrame:
    """Return medians over networks of the gradient's mean and spread, each over the weight norm, and of the SNR."""
    results = run.results
    gradients = phases.gradient_moments(results) / results.weight_norm
    gradients["snr"] = phases.layer_snr(results)
    gradients["network_snr"] = phases.network_snr(results)
    medians = gradients.median("network", skipna=False)
    medians["layer_name"] = results.layer_name
    return _with_events(frame(medians), run)
