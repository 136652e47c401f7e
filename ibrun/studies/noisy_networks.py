"""Is the compression real? In a network with noisy layers, I(X;T) is finite and can fall (Goldfeld et al. 2019)."""

import textwrap
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.options.settings import setting
from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run, draw_planes
from ibrun.plane.paths import by_label, frame, mean_paths
from ibrun.plane.records import CEILING_MARGIN
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import BLUE, MI_XT, RED, epoch_axis, legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import last_hidden, of_single_run, over_networks, unfitted
from ibrun.studies.common.recompute import layers_of, measured_rows_of
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study

BINNED = "binned"  # This table has the binned mean paths, with the noise switched off.
NETWORKS = "networks"  # This table has each network's findings, which decide the claims.

# A layer holds more than the one before it only if it does so by more than Monte Carlo error and rounding explain.
STANDARD_ERRORS = 3
TOLERANCE = 0.01  # bits


def _binned(run: Run, bins: int) -> xr.Dataset:
    """Bin the same networks with their noise switched off, over (network, epoch, layer)."""
    from ibrun.estimators.binning import Binning
    from ibrun.estimators.labels import arrange_labels

    assert isinstance(run.model, Network)  # check_job refuses any other model.
    data = run.data
    engine = run.task.make_engine(replace(run.model, noise=0.0), data, run.task.device)
    positions = np.searchsorted(run.weight_epochs, run.results.epoch)

    binned = run.results[["mi_xt", "mi_ty"]].copy(deep=True)
    for place, network in enumerate(run.networks):
        rows = measured_rows_of(run, network)
        labels = arrange_labels(data.targets[rows])
        for moment, position in enumerate(positions):
            for number, layer in enumerate(layers_of(run, engine, network, position, rows)):
                for name, bits in Binning(bins=bins).estimate(layer, labels).items():
                    binned[name].values[place, moment, number] = bits[0]
    return binned


def _fall(peaks: xr.DataArray, ends: xr.DataArray) -> xr.DataArray:
    """Return the bits from the last hidden layer's peak in training, by one measure, to its end by another."""
    peak = peaks.where(peaks.epoch > 0).max("epoch")
    return last_hidden(peak - ends.isel(epoch=-1, drop=True))


def _rising_percent(results: xr.Dataset) -> xr.DataArray:
    """Return, for each network, the percentage of cases in which a layer surely holds more than the one before it."""
    shares = []
    for lower, upper, error in (("mi_xt_lower", "mi_xt", "mi_xt_error"), ("mi_ty", "mi_ty_upper", "mi_ty_error")):
        rise = results[lower] - results[upper].shift(layer=1)
        margin = TOLERANCE + STANDARD_ERRORS * np.hypot(results[error], results[error].shift(layer=1))
        shares.append((rise > margin).isel(layer=slice(1, None)).mean(["epoch", "layer"]))
    return 100 * (shares[0] + shares[1]) / 2


def network_findings(results: xr.Dataset, binned: xr.Dataset) -> xr.Dataset:
    """Return what each network shows. One that did not learn has neither a compression nor a correlation."""
    lower = results.mi_xt_lower
    upper = results.mi_xt
    middle = (lower + upper) / 2

    of_learners = {
        "compression": _fall(middle, middle),
        "least_compression": _fall(lower, upper),
        "most_compression": _fall(upper, lower),
        "binned_compression": _fall(binned.mi_xt, binned.mi_xt),
        "correlation": last_hidden(xr.corr(middle, binned.mi_xt, "epoch")),
    }
    findings = xr.Dataset(of_learners).where(phases.learned(results)).drop_vars("layer")
    return findings.assign(
        binning_error=np.sqrt(((binned.mi_xt - middle) ** 2).mean(["epoch", "layer"])),
        rising_percent=_rising_percent(results),
        widest_gap=(upper - lower).isel(layer=slice(None, -1)).max(["epoch", "layer"]),  # The output is left out.
    )


@of_single_run
def _compression(run: Run, tables: Tables) -> Evidence:
    """Measure the true compression. The interval also covers the distance between the bounds."""
    table = tables[NETWORKS]
    middle = over_networks(table.compression, unfitted(run))
    least = confidence_interval(table.least_compression)
    most = confidence_interval(table.most_compression)
    return replace(middle, interval=Interval(middle.interval.value, least.low, most.high))


@of_single_run
def _tracking(run: Run, tables: Tables) -> Evidence:
    """Measure how closely the binned I(X;T) follows the true one through training."""
    return over_networks(tables[NETWORKS].correlation, unfitted(run))


@of_single_run
def _data_processing(_: Run, tables: Tables) -> Evidence:
    """Measure how often the bounds contradict the data-processing inequality."""
    return over_networks(tables[NETWORKS].rising_percent, "")


@dataclass(frozen=True, kw_only=True)
class NoisyNetworks(Study):
    """Shows each run's true plane, and the binned plane of the same weights without their noise.

    The main table has the bounds of the mixture estimator. The true value is taken as the middle of the bounds, and its
    interval also covers the distance between them. Each run gets its own verdicts.

    The summary has the last hidden layer's compression by both measures, and their correlation over the epochs.
    ``binning_error`` is the root-mean-square error of the binned I(X;T) over all layers and epochs. ``widest_mean_gap``
    is the mean distance between the bounds, at the worst epoch and layer.
    """

    title: ClassVar[str] = "Noisy networks: is the compression real?"
    note: ClassVar[str] = (
        "Every hidden unit gets Gaussian noise of deviation σ, in training too. The bands lie between lower and upper "
        "bounds on the true I(X;T). The binned values are those of the same weights with the noise switched off."
    )
    further_tables: ClassVar[tuple[str, ...]] = (BINNED, NETWORKS, SUMMARY)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=21,
            statement="Noisy networks truly compress",
            measure="Bits of true I(X;T) that the last hidden layer loses",
            low=1,
            paper="no noisy networks",
            evidence=_compression,
            for_each_run=True,
        ),
        Claim(
            number=22,
            statement="Binning tracks the true I(X;T)",
            measure="Their correlation over the epochs in the last hidden layer",
            low=0.8,
            paper="assumed",
            evidence=_tracking,
            for_each_run=True,
        ),
        Claim(
            number=23,
            statement="The true values obey the data-processing inequality",
            measure=f"Percentage of layers that exceed the one before by {STANDARD_ERRORS} standard errors",
            high=1,
            paper="a theorem",
            evidence=_data_processing,
            for_each_run=True,
        ),
    )

    bins: int = setting(30, "of the binned plane, on [-1, 1]", between=(1, 10**6))

    def check_job(self, task: Plane, setup: Setup) -> None:
        if not isinstance(setup.model, Network) or not setup.model.noise:
            raise UserError("noisy_networks needs a shipped architecture with noise. Set architecture.noise above 0.")
        if task.measure.every is not None:
            raise UserError("noisy_networks bins the weights that are kept. Use measure.points, not measure.every.")

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        setting_columns = {key: run.settings["architecture"][key] for key in ("activation", "noise")}
        binned = _binned(run, self.bins)
        networks = frame(network_findings(run.results, binned)).assign(**setting_columns)

        paths = mean_paths(run).assign(**setting_columns)
        binned["at_ceiling"] = binned.mi_xt >= run.results.ceiling - CEILING_MARGIN
        binned_paths = mean_paths(replace(run, results=run.results.assign(binned)))
        binned_paths = binned_paths.drop(columns=["mi_xt_lower", "mi_ty_upper", "mi_xt_error", "mi_ty_error"])

        summary = {"learned": int(networks.compression.count())}
        for name in ("compression", "binned_compression", "correlation"):
            summary |= confidence_interval(networks[name]).columns(name)
        gaps = paths.mi_xt - paths.mi_xt_lower
        summary |= {"binning_error": networks.binning_error.mean(), "widest_mean_gap": gaps.max()}
        return {
            MAIN: paths,
            BINNED: binned_paths.assign(bins=self.bins),
            NETWORKS: networks,
            SUMMARY: pd.DataFrame([summary]),
        }

    def draw(self, tables: Tables) -> Figure:
        """Give each run three panels: its last hidden layer through training, its true plane and its binned plane."""
        runs = by_run(tables.main)
        figure, grid = panels(3 * len(runs), 3, (3.4, 2.5), least=(2.0, 2.0))

        planes = {}
        for axes, (label, true) in zip(grid[::3], runs, strict=True):
            binned = tables.of_run(label)[BINNED]
            _draw_last_hidden(axes, true, binned)
            name = textwrap.fill(label, 30)
            axes.set(title=f"{name}\nthe last hidden layer".strip(), ylim=(0, 1.05 * tables.main.ceiling.max()))
            planes[f"{name}\ntrue".strip()] = true.drop(columns="run")
            planes[f"{name}\n{binned.bins.iloc[0]} bins, noise off".strip()] = binned.drop(columns="run")

        without_turns = by_label(planes).assign(transition_epoch=np.nan, onset_epoch=np.nan)
        draw_planes(figure, [axes for axes in grid if axes not in grid[::3]], without_turns)
        legend_above(figure, grid)
        return figure


def _draw_last_hidden(axes: Axes, true: pd.DataFrame, binned: pd.DataFrame) -> None:
    """Draw the last hidden layer's I(X;T) against the epoch, as a band between its true bounds and as binned."""
    true = true[true.layer == true.layer.max() - 1]
    binned = binned[binned.layer == binned.layer.max() - 1]
    axes.fill_between(true.epoch, true.mi_xt_lower, true.mi_xt, color=BLUE, linewidth=1.5, label="true")
    axes.plot(binned.epoch, binned.mi_xt, "--", color=RED, label="binned, with the noise off")
    epoch_axis(axes, true.epoch.max())
    axes.set_ylabel(MI_XT)
