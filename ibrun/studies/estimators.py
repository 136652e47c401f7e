"""Is the compression real? Networks are measured with every estimator, and with coarse and fine bins."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.options.building import TARGET
from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run, draw_planes
from ibrun.plane.paths import mean_paths
from ibrun.plane.runs import Run
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.intervals import Interval, bootstrap
from ibrun.plotting.style import GREY, MARKERS, error_bars, layer_name, legend_above, series_colours
from ibrun.runner.index import label
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.common.trained import TrainedRun
from ibrun.studies.study import Study

THRESHOLD = 0.5  # bits, from a layer's peak to its end

# What one estimate finds of one layer.
COMPRESSES = "compresses"
DOES_NOT = "does not"
UNCLEAR = "unclear"
AT_CEILING = "at the ceiling"

_EXACT = "ibrun.estimators.exact.Exact"
_PLANES_ACROSS = 5
_BIN_KEYS = ("estimator.bins", "estimator.width")


def finding(compressed_bits: Interval, at_ceiling: bool) -> str:
    """Say what one estimate finds: whether its whole interval lies above the threshold, or below it."""
    if at_ceiling:
        return AT_CEILING
    if compressed_bits.low >= THRESHOLD:
        return COMPRESSES
    return DOES_NOT if compressed_bits.high < THRESHOLD else UNCLEAR


def verdict(estimates: pd.DataFrame) -> str:
    """Combine the ``finding`` of each estimate of a layer. Those of one ``method`` differ only in their bins.

    An estimate at its ceiling cannot see the layer, and has no vote.
    """
    voters = estimates[estimates.finding != AT_CEILING]
    votes = set(voters.finding)
    if not votes:
        return AT_CEILING

    opposed = {COMPRESSES, DOES_NOT}
    if opposed <= votes:
        votes_by_method = [set(rows.finding) for _, rows in voters.groupby("method")]
        steady = [own for own in votes_by_method if not opposed <= own]  # no change of bins reverses these
        return "depends on the estimator" if opposed <= set().union(*steady) else "depends on the bins"
    if UNCLEAR in votes:
        return "inconclusive"
    return "survives" if COMPRESSES in votes else "no compression"


@dataclass(frozen=True, kw_only=True)
class Estimators(Study):
    """Lets each estimate vote on whether each layer compresses."""

    name: ClassVar[str] = "estimators"
    title: ClassVar[str] = "Compression under each estimator"
    further_tables: ClassVar[tuple[str, ...]] = ("paths", SUMMARY)

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Quantise the network only for the exact counts. Levels would set a limit to every other estimator's cells."""
        estimator = keys["estimator"]
        is_exact = estimator.get("name") == "exact" or estimator.get(TARGET) == _EXACT
        if is_exact or "quantize_bits" not in keys["architecture"]:
            return keys
        return keys | {"architecture": keys["architecture"] | {"quantize_bits": None}}

    def tabulate(self, run: TrainedRun) -> dict[str, pd.DataFrame]:
        trained = label({key: value for key, value in run.coordinates.items() if not key.startswith("estimator")})
        method = label({key: value for key, value in run.coordinates.items() if key not in _BIN_KEYS})

        names = {"mi_xt": run.results.attrs["estimator"]}
        if "mi_xt_lower" in run.results:
            names["mi_xt_lower"] = _lower_bound_name(names["mi_xt"])

        rows = []
        for variable, name in names.items():
            compressed = phases.compression(run.results, variable)
            for layer in run.results.layer.values:
                interval = bootstrap(compressed.sel(layer=layer).values)
                at_ceiling = variable == "mi_xt" and bool(phases.at_ceiling(run.final).sel(layer=layer))
                row = {
                    "trained": trained,
                    "layer": layer,
                    "estimator": name,
                    **interval.columns("compressed_bits"),
                    "finding": finding(interval, at_ceiling),
                    "threshold": THRESHOLD,
                    "method": f"{variable} {method}",
                }
                rows.append(row)
        return {MAIN: pd.DataFrame(rows), "paths": mean_paths(run)}

    def compare(self, runs: list[TrainedRun], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        verdicts = []
        for (trained, layer), estimates in tables[MAIN].groupby(["trained", "layer"], sort=False):
            row = {
                "trained": trained,
                "layer": layer,
                "verdict": verdict(estimates),
                "compresses": f"{(estimates.finding == COMPRESSES).sum()} of {len(estimates)}",
                "at_ceiling": (estimates.finding == AT_CEILING).sum(),
            }
            verdicts.append(row)
        return tables | {MAIN: tables[MAIN].drop(columns=["run", "method"]), SUMMARY: pd.DataFrame(verdicts)}

    def figure_caption(self, runs: list[Run]) -> str:
        """Leave the estimators, which end the usual caption and are too many for it, to the legend."""
        training = super().figure_caption(runs).rpartition(SEPARATOR)[0]
        rows = [f"{run.results.attrs['measured_rows']:,} rows ({run.results.attrs['measured_on']})" for run in runs]
        return f"{training}{SEPARATOR}measured on {' / '.join(dict.fromkeys(rows))}"

    def draw(self, tables: Tables) -> Figure:
        """Draw the planes of each way of training, and under them the bits that each layer compresses."""
        trainings = tables.main.groupby("trained", sort=False)
        planes = len(by_run(tables["paths"]))
        rows_each = math.ceil(planes / len(trainings) / _PLANES_ACROSS)
        rows = rows_each * len(trainings)
        columns = math.ceil(planes / rows)

        figure = Figure((max(3.1 * columns, 6.5 * len(trainings)) + 1, 3 * rows + 5))
        above, below = figure.subfigures(2, squeeze=False, height_ratios=(3 * rows, 4))[:, 0]
        plane_panels = [above.add_subplot(rows, columns, number + 1) for number in range(planes)]
        draw_planes(figure, plane_panels, tables["paths"])

        names = list(tables.main.estimator.unique())
        vote_panels = below.subplots(1, len(trainings), sharey=True, squeeze=False)[0]
        for axes, (trained, estimates) in zip(vote_panels, trainings, strict=True):
            _draw_estimates(axes, estimates, names)
            _write_verdicts(axes, tables[SUMMARY][tables[SUMMARY].trained == trained])
            axes.set(title=trained, ylabel="I(X;T) at its peak − at the end (bits)")
        legend_above(figure, [*plane_panels, *vote_panels])
        return figure


def _lower_bound_name(name: str) -> str:
    """Name the lower bound that an estimator gives beside its main estimate."""
    return name.replace("upper", "lower") if "upper" in name else f"{name}, lower bound"


def _draw_estimates(axes: Axes, estimates: pd.DataFrame, names: list[str]) -> None:
    """Draw each layer's estimates side by side. One at its ceiling is hollow."""
    colours = series_colours(len(names))
    for number, name in enumerate(names):
        rows = estimates[estimates.estimator == name]
        x = rows.layer + 0.7 * ((number + 0.5) / len(names) - 0.5)
        marker = MARKERS[number % len(MARKERS)]
        axes.errorbar(
            x, rows.compressed_bits, error_bars(rows, "compressed_bits"), fmt=marker, color=colours[number], label=name
        )

        hollow = rows.finding == AT_CEILING
        axes.plot(
            x[hollow], rows.compressed_bits[hollow], marker, color=colours[number], markerfacecolor="white", zorder=3
        )
    axes.axhline(estimates.threshold.iloc[0], color=GREY, linestyle="--", linewidth=1, label="counts as compression")


def _write_verdicts(axes: Axes, verdicts: pd.DataFrame) -> None:
    """Write each layer's name and verdict under its estimates."""
    ticks = [
        f"{layer_name(row.layer, len(verdicts))}\n{textwrap.fill(row.verdict, 13)}" for _, row in verdicts.iterrows()
    ]
    axes.set_xticks(verdicts.layer, ticks, fontsize=8.5)
