"""Do networks that compress more generalise better?"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.plane import phases
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import RESAMPLES, Interval, percentile_levels
from ibrun.plotting.style import BLACK, GREEN, GREY, MARKERS, legend_above, panels, series_colours
from ibrun.results.run import Run
from ibrun.seeding import stream
from ibrun.studies.common.claims import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, Evidence, judge
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study


class Predictor(NamedTuple):
    """A number that is said to explain the generalisation gap."""

    title: str
    unit: str
    sign: int  # Theory expects this sign of the correlation with the gap.
    scale: str = "linear"


# T is the last hidden layer.
CANDIDATES = {
    "compressed_bits": Predictor("compression", "bits", sign=-1),
    "mi_xt": Predictor("final I(X;T)", "bits", sign=1),
    "mi_xt_given_y": Predictor("final I(X;T|Y)", "bits", sign=1),
    "weight_norm": Predictor("weight norm", "all layers", sign=1, scale="log"),
    "parameters": Predictor("parameters", "count", sign=1),
}

# A candidate tracks the gap if the whole interval of its rank correlation is at least this strong, with
# the expected sign. It does not if the whole interval falls short of that.
STRONG = 0.5
_VERDICTS = {REPRODUCED: "tracks the gap", NOT_REPRODUCED: "does not", INCONCLUSIVE: "inconclusive"}

_TASK = ["examples", "label_noise"]  # Networks that agree in these columns solve the same problem.

_FEWEST_UNITS = 3  # With fewer jobs or seeds than this there is no interval.
_LEAST_DEFINED = 0.9  # An interval needs a correlation in this share of the resamples.


@dataclass(frozen=True, kw_only=True)
class CompressionAndGeneralization(Study):
    """Correlates each network's generalisation gap with its compression, its information, its norm and its size.

    The gap is the final training accuracy minus the test accuracy. T is the last hidden layer. The experiment uses
    adaptive bins, because in fixed bins a layer that weight decay has merely shrunk would seem to lose information.
    Unlike the other candidates, I(X;T|Y) has seen the test rows' labels.

    The main table has a row for each network, and the summary has each correlation with its interval and verdict.
    Compression explains generalisation here only if ``compressed_bits`` tracks the gap at each sample size. Fewer than
    ten jobs or seeds decide nothing. The intervals treat the jobs as a sample of possible settings, and do not cover
    the one draw of the noisy labels. A correlation depends on which settings were varied, and shows no cause.
    """

    title: ClassVar[str] = "Compression and the generalisation gap"
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)
    draws_jobs: ClassVar[bool] = False

    def check_job(self, task: Plane, setup: Setup) -> None:
        if len(setup.model.measured_layers) < 2:
            raise UserError(f"The study {self.name} measures the last hidden layer. Give the network one.")
        if setup.rows == setup.examples:
            raise UserError(f"The study {self.name} needs test rows for the gap. Lower sample.fraction.")

    def tabulate(self, run: Run) -> pd.DataFrame:
        final = run.final
        last_hidden = final.isel(layer=-2)
        return pd.DataFrame(
            {
                "network": run.networks,
                "examples": run.examples,
                "label_noise": run.task.dataset.label_noise,
                "activation": run.settings["architecture"].get("activation", ""),
                "learned": phases.learned(run.results).values,
                "train_accuracy": final.train_accuracy.values,
                "test_accuracy": final.test_accuracy.values,
                "gap": phases.generalization_gap(run.results).values,
                "compressed_bits": phases.compression(run.results).isel(layer=-2).values,
                "mi_xt": last_hidden.mi_xt.values,
                "mi_xt_given_y": (last_hidden.mi_xt - last_hidden.mi_ty).values,  # T depends on Y only through X.
                "weight_norm": np.sqrt((final.weight_norm**2).sum("layer")).values,
                "parameters": run.model.size,
            }
        )

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        return tables | {SUMMARY: correlations(tables[MAIN])}

    def figure_caption(self, runs: list[Run]) -> str:
        networks = sum(run.results.sizes["network"] for run in runs)
        not_learned = sum(int((~phases.learned(run.results)).sum()) for run in runs)
        counts = f"{networks - not_learned} networks of {len(runs)} jobs"
        if not_learned:
            counts += f" ({not_learned} more did not learn)"
        method = "T is the last hidden layer · bars: 95% intervals over jobs and seeds"
        return f"{counts} · {method} · in each job: {super().figure_caption(runs)}"

    def draw(self, tables: Tables) -> Figure:
        count = len(CANDIDATES)
        figure, grid = panels(2 * count, count, size=(2.6, 2.9), least=(2.7, 2.2), sharey="row", height_ratios=(1, 1.2))
        summary = tables[SUMMARY]
        for name, above, below in zip(CANDIDATES, grid[:count], grid[count:], strict=True):
            _draw_correlations(above, summary[summary.candidate == name], CANDIDATES[name])
            _draw_networks(below, _usable(tables.main), name)
        grid[count].set_ylabel("generalisation gap\n(train − test accuracy)")
        legend_above(figure, grid)
        return figure


def correlations(networks: pd.DataFrame) -> pd.DataFrame:
    """Correlate each candidate with the gap among all networks, at each sample size, and within ever smaller strata.

    Ranking within one sample size and label noise removes the two causes of a gap that belong to the problem and not to
    the network. The strata of one activation and of one job were chosen after a first look at the data. Networks that
    diverged or did not learn are left out.
    """
    usable = _usable(networks)
    rows = _correlate("all networks", usable, within=[])
    if usable.examples.nunique() > 1:
        for examples, some in usable.groupby("examples"):
            rows += _correlate(f"n = {examples:,}", some, within=[])
    if usable.label_noise.nunique() > 1:
        rows += _correlate("same n and noise", usable, within=_TASK)
    if usable.activation.nunique() > 1:
        rows += _correlate("same n, noise, activation", usable, within=[*_TASK, "activation"])
    if usable.run.nunique() > 1:
        rows += _correlate("same job", usable, within=["run"])
    return pd.DataFrame(rows)


def _usable(networks: pd.DataFrame) -> pd.DataFrame:
    """Keep the networks that have every number. One that did not learn has no compression."""
    return networks.dropna(subset=["gap", *CANDIDATES])


def _correlate(among: str, networks: pd.DataFrame, within: list[str]) -> list[dict[str, Any]]:
    """Return a row for each candidate, with its correlation among these networks and the verdict."""
    jobs = networks.run.nunique()
    rows = []
    for name, interval in rank_correlations(networks, "gap", list(CANDIDATES), within).items():
        limits = (STRONG, math.inf) if CANDIDATES[name].sign > 0 else (-math.inf, -STRONG)
        verdict = _VERDICTS[judge(Evidence(interval, resampled_units(networks)), *limits).verdict]
        rows.append({"among": among, "jobs": jobs, "candidate": name} | interval.columns("rho") | {"verdict": verdict})
    return rows


def rank_correlations(
    table: pd.DataFrame, outcome: str, candidates: list[str], within: list[str], resamples: int = RESAMPLES
) -> dict[str, Interval]:
    """Return Spearman's ρ of each candidate column with the outcome, with its 95% interval.

    The networks of a job share its settings, and network i of every job shares one seed. So they are not independent,
    and the bootstrap draws whole jobs and whole seeds, and takes the networks where these cross. Its percentiles are
    expanded to suit the number of ``resampled_units``.

    Args:
        table: A row for each network, with the columns ``run`` and ``network``, and no missing value.
        outcome: The column to be explained.
        candidates: The columns that might explain it. One that does not vary gets no value.
        within: Networks are ranked only among those that agree in these columns, and the ranks are then pooled.
        resamples: The bootstrap's number of draws.

    Example:
        ``rank_correlations(table, "gap", ["weight_norm"], within=["examples"])["weight_norm"].low``
    """
    if table.empty:
        return dict.fromkeys(candidates, Interval())

    values = table[[outcome, *candidates]].to_numpy(float)
    strata = table.groupby(within).ngroup().to_numpy() if within else np.zeros(len(table), np.int64)
    jobs = pd.factorize(table.run)[0]
    seeds = pd.factorize(table.network)[0]
    found = _pooled_spearman(values, strata)
    units = resampled_units(table)
    if units < _FEWEST_UNITS:
        return {name: Interval(float(value)) for name, value in zip(candidates, found, strict=True)}

    generator = stream(0, "rank correlations")
    resampled = np.empty((resamples, len(candidates)))
    for number in range(resamples):
        counts = _times_drawn(jobs, generator) * _times_drawn(seeds, generator)
        rows = np.repeat(np.arange(len(table)), counts)
        resampled[number] = _pooled_spearman(values[rows], strata[rows])

    return {name: _interval(found[column], resampled[:, column], units) for column, name in enumerate(candidates)}


def resampled_units(table: pd.DataFrame) -> int:
    """Count the jobs or the seeds, whichever are fewer. An interval is no more reliable than that number allows."""
    return min(table.run.nunique(), table.network.nunique())


def _times_drawn(groups: NDArray[np.intp], generator: np.random.Generator) -> NDArray[np.intp]:
    """Draw as many groups as there are, with replacement, and say for each row how often its group was drawn."""
    count = groups.max() + 1
    return np.bincount(generator.integers(count, size=count), minlength=count)[groups]


def _pooled_spearman(values: NDArray[np.float64], strata: NDArray[np.int64]) -> NDArray[np.float64]:
    """Correlate the first column's ranks with each other column's. Each stratum's ranks span −½ to ½."""
    sizes = np.bincount(strata)[strata]
    ranks = pd.DataFrame(values).groupby(strata).rank().to_numpy()
    ranks = (ranks - 0.5) / sizes[:, None] - 0.5

    lengths = np.linalg.norm(ranks, axis=0)
    with np.errstate(invalid="ignore"):  # A constant column gives 0/0.
        return ranks[:, 0] @ ranks[:, 1:] / (lengths[0] * lengths[1:])


def _interval(value: float, resampled: NDArray[np.float64], units: int) -> Interval:
    """Put the expanded percentile interval of the resamples beside a value."""
    defined = resampled[np.isfinite(resampled)]
    if len(defined) < _LEAST_DEFINED * len(resampled):
        return Interval(float(value))
    return Interval(float(value), *np.quantile(defined, percentile_levels(units)).tolist())


def _draw_correlations(axes: Axes, rows: pd.DataFrame, candidate: Predictor) -> None:
    """Draw one candidate's correlations with their intervals, beside the range that the criterion asks for."""
    axes.axvspan(candidate.sign * STRONG, candidate.sign, color=GREEN, alpha=0.15, linewidth=0, label="the criterion")
    axes.axvline(0, color=GREY, linewidth=0.8)

    for position, (_, row) in enumerate(rows.iterrows()):
        rho = Interval.of(row, "rho")
        if math.isnan(rho.value):
            axes.text(0, position, "none", ha="center", va="center", color=GREY, backgroundcolor="white")
            continue
        axes.plot([rho.low, rho.high], [position, position], color=BLACK)
        axes.plot(rho.value, position, "o", color=BLACK)
        axes.annotate(
            f"{rho.value:z.2f}", (rho.value, position), (0, 5), textcoords="offset points", ha="center", fontsize=8
        )

    axes.set(title=candidate.title, xlabel="rank correlation with the gap", xlim=(-1, 1), ylim=(len(rows) - 0.5, -0.7))
    axes.set_yticks(range(len(rows)), rows.among)


def _draw_networks(axes: Axes, networks: pd.DataFrame, name: str) -> None:
    """Draw each network's gap against one candidate, with a colour for each task."""
    tasks = networks.groupby(_TASK)
    colours = series_colours(len(tasks))
    for number, (_, rows) in enumerate(tasks):
        label = f"n = {rows.examples.iloc[0]:,}, {100 * rows.label_noise.iloc[0]:g}% label noise"
        marker = MARKERS[number % len(MARKERS)]
        axes.scatter(rows[name], rows.gap, s=12, color=colours[number], marker=marker, alpha=0.7, lw=0, label=label)

    candidate = CANDIDATES[name]
    axes.set_xlabel(f"{candidate.title} ({candidate.unit})")
    if len(networks):
        axes.set_xscale(candidate.scale)
