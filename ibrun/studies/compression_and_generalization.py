"""Do networks that compress more generalise better?"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.errors import UserError
from ibrun.plane import phases
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import Interval
from ibrun.plotting.style import BLACK, GREEN, GREY, MARKERS, legend_above, panels, series_colours
from ibrun.results.run import Run
from ibrun.studies.common.claims import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED, Evidence, judge
from ibrun.studies.common.statistics import rank_correlations, resampled_units
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study


class Candidate(NamedTuple):
    """A number that is said to explain the generalisation gap."""

    title: str
    unit: str
    sign: int  # of the correlation with the gap that its theory expects
    scale: str = "linear"


# T is the last hidden layer.
CANDIDATES = {
    "compressed_bits": Candidate("compression", "bits", sign=-1),
    "mi_xt": Candidate("final I(X;T)", "bits", sign=1),
    "mi_xt_given_y": Candidate("final I(X;T|Y)", "bits", sign=1),
    "weight_norm": Candidate("weight norm", "all layers", sign=1, scale="log"),
    "parameters": Candidate("parameters", "count", sign=1),
}

# The criterion: a candidate tracks the gap if the whole interval of its rank correlation is at least this strong, with
# the expected sign. It does not if the whole interval falls short of that.
STRONG = 0.5
_VERDICTS = {REPRODUCED: "tracks the gap", NOT_REPRODUCED: "does not", INCONCLUSIVE: "inconclusive"}

_TASK = ["examples", "label_noise"]  # networks that agree in these have the same problem to solve


@dataclass(frozen=True, kw_only=True)
class CompressionAndGeneralization(Study):
    """Correlates each network's generalisation gap with its compression, its information, its norm and its size."""

    name: ClassVar[str] = "compression_and_generalization"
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
                "mi_xt_given_y": (last_hidden.mi_xt - last_hidden.mi_ty).values,  # T depends on Y only through X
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
    """Correlate each candidate with the gap among all networks, at each sample size, and within ever smaller strata."""
    usable = _usable(networks)
    rows = _correlate("all networks", usable, within=[])
    if usable.examples.nunique() > 1:
        for examples, some in usable.groupby("examples"):
            rows += _correlate(f"n = {examples:,}", some, within=[])
    if usable.label_noise.nunique() > 1:
        rows += _correlate("same n and noise", usable, within=_TASK)
    if "activation" in usable and usable.activation.nunique() > 1:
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


def _draw_correlations(axes: Axes, rows: pd.DataFrame, candidate: Candidate) -> None:
    """Draw one candidate's correlations with their intervals, beside the range that the criterion asks for."""
    label = "the criterion"
    axes.axvspan(candidate.sign * STRONG, candidate.sign, color=GREEN, alpha=0.15, linewidth=0, label=label)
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
