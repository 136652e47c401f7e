"""Is the compression real? Networks are measured with every estimator, and with coarse and fine bins."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from ibrun.options.building import TARGET
from ibrun.plane import phases
from ibrun.plane.paths import mean_paths
from ibrun.plane.records import CEILING_MARGIN
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import BLUE, GREY, layer_name
from ibrun.results.index import label
from ibrun.results.run import Run
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study

THRESHOLD = 0.5  # A layer compresses if it loses this many bits from its peak to its end.
NOISES = (0.01, 0.001)  # These relative variances stand for coarse and fine bins on a layer's curve.

# One estimate makes one of these findings about a layer.
COMPRESSES = "compresses"
DOES_NOT = "does not"
UNCLEAR = "unclear"
AT_CEILING = "at the ceiling"


_CELL_COLOURS = {COMPRESSES: BLUE, UNCLEAR: "#B5D5E8", DOES_NOT: "#E8E8E8", AT_CEILING: "white"}


def finding(compressed_bits: Interval, at_ceiling: bool) -> str:
    """Say what one estimate finds: whether its whole interval lies above the threshold, or below it."""
    if at_ceiling:
        return AT_CEILING
    if compressed_bits.low >= THRESHOLD:
        return COMPRESSES
    return DOES_NOT if compressed_bits.high < THRESHOLD else UNCLEAR


def verdict(estimates: pd.DataFrame) -> str:
    """Combine the ``finding`` of each estimate of a layer. Those of one ``method`` differ only in their bins.

    An estimate at its ceiling cannot resolve the layer, and has no vote. The first verdict that fits is returned:

    - at the ceiling: there are no votes.
    - depends on the estimator: two estimators disagree, and a change of bins reverses neither.
    - depends on the bins: there are votes both ways, but no such pair of estimators.
    - inconclusive: a vote is unclear.
    - survives: all estimates find compression.
    - no compression: no estimate finds any.
    """
    voters = estimates[estimates.finding != AT_CEILING]
    votes = set(voters.finding)
    if not votes:
        return AT_CEILING

    opposed = {COMPRESSES, DOES_NOT}
    if opposed <= votes:
        votes_by_method = [set(rows.finding) for _, rows in voters.groupby("method")]
        steady = [own for own in votes_by_method if not opposed <= own]  # No change of bins reverses these.
        return "depends on the estimator" if opposed <= set().union(*steady) else "depends on the bins"
    if UNCLEAR in votes:
        return "inconclusive"
    return "survives" if COMPRESSES in votes else "no compression"


@dataclass(frozen=True, kw_only=True)
class Estimators(Study):
    """Lets each estimate vote on whether each layer compresses.

    Every estimator measures the same networks, except that ``exact`` needs networks with quantised activations. The
    kernel's two bounds count as two estimates, and so do the variational curves at the two ``NOISES``. The main table
    has each estimate's ``finding``, the summary has each layer's ``verdict``, and "paths" has the mean paths.
    """

    title: ClassVar[str] = "Compression under each estimator"
    further_tables: ClassVar[tuple[str, ...]] = ("paths", SUMMARY)

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Quantise the network only for the exact counts. Levels would set a limit to every other estimator's cells."""
        estimator = keys["estimator"]
        is_exact = estimator.get("name") == "exact" or estimator.get(TARGET) == "ibrun.estimators.exact.Exact"
        if is_exact or "quantize_bits" not in keys["architecture"]:
            return keys
        return keys | {"architecture": keys["architecture"] | {"quantize_bits": None}}

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        bin_keys = ("estimator.bins", "estimator.width")
        trained = label({key: value for key, value in run.coordinates.items() if not key.startswith("estimator")})
        method = label({key: value for key, value in run.coordinates.items() if key not in bin_keys})

        rows = []
        for name, variable, compressed, is_at_ceiling in _estimates(run):
            for layer in run.results.layer.values:
                interval = confidence_interval(compressed.sel(layer=layer).values)
                at_ceiling = bool(is_at_ceiling.sel(layer=layer))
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

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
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
        """Leave the estimators, which end the usual caption and are too many for it, to the rows' names."""
        training = super().figure_caption(runs).rpartition(SEPARATOR)[0]
        rows = [f"{run.results.attrs['measured_rows']:,} rows ({run.results.attrs['measured_on']})" for run in runs]
        return f"{training}{SEPARATOR}measured on {' / '.join(dict.fromkeys(rows))}"

    def draw(self, tables: Tables) -> Figure:
        """Draw a grid for each way of training, with the bits that each estimate finds each layer to compress."""
        trainings = tables.main.groupby("trained", sort=False)

        # A cell is 1 inch wide and 0.3 inches high.
        width = tables.main.layer.max() + 3.8
        height = len(trainings) * (0.3 * tables.main.estimator.nunique() + 1.1) + 1.1
        figure = Figure((max(width, 7), height))

        grid = figure.subplots(len(trainings), squeeze=False)[:, 0]
        for axes, (trained, estimates) in zip(grid, trainings, strict=True):
            _draw_estimates(axes, estimates)
            _write_verdicts(axes, tables[SUMMARY][tables[SUMMARY].trained == trained])
            axes.set_title(str(trained), fontweight="bold")

        title = (
            f"Bits of I(X;T) lost from the peak to the end. Compression is {tables.main.threshold.iloc[0]:g} or more."
        )
        keys = [Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in _CELL_COLOURS.items()]
        figure.legend(handles=keys, title=title, loc="outside upper center", ncols=len(keys))
        return figure


def _estimates(run: Run) -> Iterator[tuple[str, str, xr.DataArray, xr.DataArray]]:
    """Yield each estimate of a run: its name and variable, the bits compressed, and the layers at the ceiling."""
    results = run.results
    name = results.attrs["estimator"]
    if phases.searches_noises(results):
        kind = name.partition(",")[0]
        for noise in NOISES:
            is_near = run.final.curve_mi_xt_lower.sel(noise=noise) >= run.final.ceiling - CEILING_MARGIN
            at_ceiling = phases.at_ceiling(xr.Dataset({"at_ceiling": is_near}))
            compressed = phases.compression(results.sel(noise=[noise]))
            yield f"{kind}, σ² = {noise:g} × variance", "mi_xt", compressed, at_ceiling
        return

    at_ceiling = phases.at_ceiling(run.final)
    yield name, "mi_xt", phases.compression(results), at_ceiling
    if "mi_xt_lower" in results and not phases.proves_compression(results):
        compressed = phases.compression(results, "mi_xt_lower")
        lower_name = name.replace("upper", "lower") if "upper" in name else f"{name}, lower bound"
        yield lower_name, "mi_xt_lower", compressed, xr.zeros_like(at_ceiling)


def _draw_estimates(axes: Axes, estimates: pd.DataFrame) -> None:
    """Draw a row for each estimate and a column for each layer. A cell has the bits, in the colour of its finding."""
    names = list(estimates.estimator.unique())
    for _, cell in estimates.iterrows():
        row = names.index(cell.estimator)
        corner = (cell.layer - 0.5, row - 0.5)
        axes.add_patch(Rectangle(corner, 1, 1, facecolor=_CELL_COLOURS[cell.finding], edgecolor="white", linewidth=2))

        has_value = cell.finding != AT_CEILING and pd.notna(cell.compressed_bits)
        text = f"{cell.compressed_bits:.1f}" if has_value else "–"
        colour = "white" if cell.finding == COMPRESSES else "black"
        axes.text(cell.layer, row, text, ha="center", va="center", color=colour)

    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0.5, estimates.layer.max() + 0.5), ylim=(len(names) - 0.5, -0.5))
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _write_verdicts(axes: Axes, verdicts: pd.DataFrame) -> None:
    """Head each layer's column with its name and verdict."""
    headings = []
    for _, row in verdicts.iterrows():
        verdict_lines = [*textwrap.wrap(row.verdict, 14), ""][:2]  # Two lines keep the names level.
        headings.append("\n".join([layer_name(row.layer, len(verdicts)), *verdict_lines]))
    axes.xaxis.tick_top()
    axes.set_xticks(verdicts.layer, headings, fontsize=8.5)
    axes.tick_params(length=0)
