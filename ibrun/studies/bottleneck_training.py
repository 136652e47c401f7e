"""Does training on the bottleneck reach the exact IB curve, and does it start to learn at the first critical β?"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy import stats

from ibrun import theory
from ibrun.options.building import TARGET
from ibrun.options.settings import setting
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.intervals import CONFIDENCE, Interval
from ibrun.plotting.style import GREY, MI_TY, MI_XT, ORANGE, RED, legend_above, panels, series_colours
from ibrun.results.index import label
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import no_evidence, over_networks
from ibrun.studies.common.recompute import critical_points, curve_bytes, draw_frontier, frontier_table, solve_curve
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study
from ibrun.training.objectives.vib import Vib

LEARNED_BITS = 0.01  # A bottleneck with this much I(T;Y) has started to learn.
ONSET_TOLERANCE = 0.05

_BETA_TICKS = (0, 1, 1.1, 1.3, 2, 5, 20, 100, 1000, 10**4, 10**5, 10**6)
_COLUMNS = ["run", "trained", "label", "beta", "network", "mi_xt", "mi_ty", "rate", "distance"]
_ORDINARY_COLUMNS = ["run", "trained", "layer", "name", "mi_xt", "mi_ty", "distance", "excess_mi_xt"]


def onsets(mi_ty: pd.DataFrame) -> pd.DataFrame:
    """Bracket the β at which each network starts to learn, from I(T;Y) with a row for each β, in rising order.

    The result has a row for each network: ``below`` is the last β at which it does not learn, and ``onset`` is the
    next one. Both are NaN if it learns at every β, or not at the last.
    """
    betas = mi_ty.index.to_series()
    below = (mi_ty < LEARNED_BITS).apply(lambda is_silent: betas[is_silent].max())
    return pd.DataFrame({"below": below, "onset": below.map(betas.shift(-1))})


def _by_beta(tables: Tables, column: str) -> pd.DataFrame:
    """Lay out a column of the main table with a row for each β, and a column for each network."""
    return tables.main.pivot_table(column, index="beta", columns="network")


def _obstacle(runs: list[Run], tables: Tables) -> str:
    """Say why these runs can decide neither claim, or return ""."""
    if tables.main.groupby(["trained", "label"]).ngroups != 1:
        return "it is about one sweep of objective.beta"
    if not all(run.results.attrs["exhaustive"] for run in runs):
        return "the curve is exact only if every possible input is measured"
    if _by_beta(tables, "mi_ty").median(axis=1).max() < LEARNED_BITS:
        return "the networks learned at no β"
    return ""


def largest_median(values: NDArray[np.float64]) -> Evidence:
    """Estimate the largest of several medians, from values as (β, network). Networks with a NaN do not count.

    The largest sample median is biased upward, so a bootstrap interval would miss the truth. Each median gets
    distribution-free limits from its order statistics instead, and the lower ones get Bonferroni's correction.
    """
    complete = values[:, np.isfinite(values).all(axis=0)]
    betas, networks = complete.shape
    if not networks:
        return no_evidence("no network has a value at every β")

    # With infinite ends, position k holds the k-th smallest value, and too few networks give an infinite limit.
    ordered = np.pad(np.sort(complete), ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
    tail = (1 - CONFIDENCE) / 2
    from_bottom, from_top = stats.binom.ppf([tail / betas, tail], networks, 0.5).astype(int)
    low = ordered[:, from_bottom].max()
    high = ordered[:, networks + 1 - from_top].max()
    return Evidence(Interval(np.median(complete, axis=1).max(), low, high), networks)


def _distance(runs: list[Run], tables: Tables) -> Evidence:
    """Measure how far the median network lies below the curve, at the β where that is furthest."""
    if obstacle := _obstacle(runs, tables):
        return no_evidence(obstacle)
    return largest_median(_by_beta(tables, "distance").to_numpy(float))


def _onset_ratio(runs: list[Run], tables: Tables) -> Evidence:
    """Measure the first β at which networks learn, as a multiple of the first critical β."""
    if obstacle := _obstacle(runs, tables):
        return no_evidence(obstacle)
    if tables["critical"].empty:
        return no_evidence("the task has no critical β; use soft labels")
    if any(run.settings["objective"].get("penalty") == "squared" for run in runs):
        return no_evidence("the squared penalty has no onset")

    brackets = onsets(_by_beta(tables, "mi_ty"))
    if not (brackets.onset / brackets.below).median() <= 1 + ONSET_TOLERANCE:
        obstacle = f"the βs do not place the onset within {ONSET_TOLERANCE:.0%}"
    return over_networks(brackets.onset / tables["critical"].critical_beta.min(), obstacle, np.median)


@dataclass(frozen=True, kw_only=True)
class BottleneckTraining(Study):
    """Sets each network's bottleneck against the curve, beside the layers of networks that have none.

    Runs that differ only in their objective share a curve and a row of panels, and have the same ``trained``. Their
    ``label`` gives any swept keys of the objective but β. Below the first critical β, the optimum is to learn nothing.

    The main table has each network's bottleneck, and the summary has the medians at each β. ``distance`` is the I(T;Y)
    that a layer lacks against the curve. The table "ordinary" has the median layers of networks with no bottleneck,
    and its ``excess_mi_xt`` is the I(X;T) beyond the least that their I(T;Y) needs. The tables "curve", "optimal" and
    "critical" have the exact curve, its point at each β, and the critical βs.
    """

    title: ClassVar[str] = "Training on the bottleneck"
    further_tables: ClassVar[tuple[str, ...]] = ("ordinary", "curve", "optimal", "critical", SUMMARY)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=31,
            statement="Training on the bottleneck reaches the IB curve",
            measure="The median network's I(T;Y) below the curve, at the worst β, bits",
            high=0.03,
            paper="0 (theory)",
            evidence=_distance,
            digits=3,
        ),
        Claim(
            number=32,
            statement="Learning starts at the first critical β",
            measure=f"The first β with I(T;Y) of {LEARNED_BITS} bits, over the critical β",
            low=1 - ONSET_TOLERANCE,
            high=1 + ONSET_TOLERANCE,
            paper="1 (theory)",
            evidence=_onset_ratio,
            digits=3,
        ),
    )

    draws: int = setting(4096, "of T, behind each bottleneck's information", between=(16, 10**5))

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Measure a bottleneck with enough draws to see a hundredth of a bit. Any typed estimator is for the others."""
        objective = keys["objective"]
        if objective.get("name") != Vib.name and not objective.get(TARGET, "").endswith(".Vib"):
            return keys
        return keys | {"estimator": {"name": "mixture", "draws": self.draws}}

    def memory(self, task: Plane, setup: Setup) -> float:
        return curve_bytes(setup)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        objective = run.task.objective
        if not isinstance(objective, Vib):
            medians = run.final[["mi_xt", "mi_ty"]].median("network").to_dataframe()[["mi_xt", "mi_ty"]].reset_index()
            layers = medians.assign(trained=_trained(run), name=run.results.layer_name.values)
            return {MAIN: pd.DataFrame(), "ordinary": layers}

        own_keys = {key: value for key, value in run.coordinates.items() if key.startswith("objective.")}
        own_keys.pop("objective.beta", None)
        bottleneck = run.final.isel(layer=-2)
        columns = {"trained": _trained(run), "label": label(own_keys), "beta": objective.beta, "network": run.networks}
        return {MAIN: pd.DataFrame(columns | {name: bottleneck[name].values for name in ("mi_xt", "mi_ty", "rate")})}

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        main = tables[MAIN].reindex(columns=_COLUMNS)
        ordinary = tables.get("ordinary", pd.DataFrame()).reindex(columns=_ORDINARY_COLUMNS)
        theories: dict[str, list[pd.DataFrame]] = {"curve": [], "optimal": [], "critical": []}

        # Solve each curve once, and set its networks against it.
        for trained, run in {_trained(run): run for run in runs}.items():
            curve = solve_curve(run)
            for table in (main, ordinary):
                own = table.trained == trained
                table.loc[own, "distance"] = theory.distance_to_curve(curve, table.mi_xt[own], table.mi_ty[own])

            rates, relevances = curve.frontier()
            own = ordinary.trained == trained
            ordinary.loc[own, "excess_mi_xt"] = ordinary.mi_xt[own] - np.interp(ordinary.mi_ty[own], relevances, rates)

            optimal = pd.DataFrame({"beta": curve.beta, "mi_xt": curve.mi_xt, "mi_ty": curve.mi_ty})
            theories["curve"].append(frontier_table(curve).assign(trained=trained))
            theories["optimal"].append(optimal.assign(trained=trained))
            theories["critical"].append(critical_points(run).assign(trained=trained))

        solved = {name: pd.concat(parts) for name, parts in theories.items()}
        return {MAIN: main, "ordinary": ordinary, SUMMARY: _medians(main)} | solved

    def draw(self, tables: Tables) -> Figure:
        names = tables["curve"].trained.unique()
        figure, grid = panels(3 * len(names), 3, (4.0, 3.6))
        for trained, (close, by_beta, whole) in zip(names, batched(grid, 3, strict=True), strict=True):
            own = tables.of_run(trained, column="trained")
            _draw_planes(own, close, whole)
            _draw_by_beta(own, by_beta)
            close.set_title(trained or "the bottleneck against the IB curve")
        legend_above(figure, grid)
        return figure

    def figure_caption(self, runs: list[Run]) -> str:
        """Describe only the runs with the largest β, because the figure itself shows the βs."""
        betas = [run.settings["objective"].get("beta", 0) for run in runs]
        text = super().figure_caption([run for run, beta in zip(runs, betas, strict=True) if beta == max(betas)])
        phrases = [phrase for phrase in text.split(SEPARATOR) if not phrase.startswith("β =")]

        ordinary = {run.results.attrs["estimator"] for run, beta in zip(runs, betas, strict=True) if beta == 0}
        if ordinary and max(betas):
            phrases.append(f"without a bottleneck: {' / '.join(sorted(ordinary))}")
        return SEPARATOR.join(phrases)


def _trained(run: Run) -> str:
    """Label a run by its swept keys, without those of the objective."""
    return label({key: value for key, value in run.coordinates.items() if key.partition(".")[0] != "objective"})


def _medians(main: pd.DataFrame) -> pd.DataFrame:
    """Give the medians over the networks, with a row for each run."""
    by_run = main.groupby(["trained", "label", "beta"], as_index=False)
    return by_run[["mi_xt", "mi_ty", "rate", "distance"]].median()


def _series(tables: Tables) -> Iterator[tuple[Any, str, pd.DataFrame, pd.DataFrame]]:
    """Yield each sweep of β with its colour, its legend entry, its networks and its medians."""
    groups = tables.main.groupby("label")
    for colour, (name, networks) in zip(series_colours(len(groups)), groups, strict=True):
        legend = f"bottleneck, {name}" if name else "bottleneck: each network, and the median at each β"
        yield colour, legend, networks, _medians(networks)


def _draw_planes(tables: Tables, close: Axes, whole: Axes) -> None:
    """Draw the bottlenecks on the curve, and again from further away, with the layers of the ordinary network."""
    ordinary = tables["ordinary"]
    critical = tables["critical"]
    close_reach = 1.08 * max([1.0, *tables.main.mi_xt])
    whole_reach = 1.08 * max([close_reach, *ordinary.mi_xt])

    for axes, reach in ((close, close_reach), (whole, whole_reach)):
        draw_frontier(axes, tables["curve"], reach, "exact optimum")
        for colour, legend, networks, medians in _series(tables):
            axes.plot(networks.mi_xt, networks.mi_ty, ".", color=colour, markersize=3, alpha=0.4)
            axes.plot(medians.mi_xt, medians.mi_ty, "o", color=colour, label=legend)
        axes.set(xlabel=MI_XT, ylabel=MI_TY, xlim=(-0.03 * reach, reach))

    if len(critical):
        close.plot(critical.mi_xt, critical.mi_ty, "|", color=RED, markersize=13, mew=1.5, label="critical β")

    # Layers that share a place share a label.
    whole.set_title("beside an ordinary network")
    if len(ordinary):
        whole.plot(ordinary.mi_xt, ordinary.mi_ty, "s", color=ORANGE, label="layers without a bottleneck: median")
    for _, layers in ordinary.groupby((4 * ordinary.mi_xt / whole_reach).round()):
        place = (layers.mi_xt.mean(), layers.mi_ty.min())
        text = "\n".join(layers.name.unique())
        side = "left" if place[0] < whole_reach / 2 else "center"
        whole.annotate(text, place, (3, -9), textcoords="offset points", ha=side, va="top", fontsize=8)


def _draw_by_beta(tables: Tables, axes: Axes) -> None:
    """Draw I(X;T) against β, for the networks and for the optimum."""
    betas = tables.main.beta if len(tables.main) else tables["optimal"].beta
    lowest = min(1, betas.min())
    highest = 1.3 * max(1, betas.max())

    critical = tables["critical"].rename(columns={"critical_beta": "beta"}).astype({"beta": float, "mi_xt": float})
    optimal = pd.concat([tables["optimal"], critical]).sort_values("beta").query(f"beta <= {highest}")
    axes.plot(optimal.beta, optimal.mi_xt, "k-")
    for colour, _, networks, medians in _series(tables):
        axes.plot(networks.beta, networks.mi_xt, ".", color=colour, markersize=3, alpha=0.4)
        axes.plot(medians.beta, medians.mi_xt, "o", color=colour)
        axes.plot(medians.beta, medians.rate, "--", color=GREY, linewidth=1, label="its rate, an upper bound")

    for beta in critical.beta[critical.beta <= highest]:
        axes.axvline(beta, color=RED, linewidth=0.8)
    if len(critical):
        first = critical.beta.min()
        axes.text(first, 0.97, f" {first:.4g}", transform=axes.get_xaxis_transform(), va="top", color=RED)

    # The axis is linear within about 0.1 of β = 1 and logarithmic beyond, which spreads out the onset.
    axes.set_xscale("function", functions=(lambda beta: np.arcsinh((beta - 1) / 0.1), lambda x: 1 + 0.1 * np.sinh(x)))
    axes.set_xticks(_BETA_TICKS, [f"{tick:g}" for tick in _BETA_TICKS])
    axes.set(xlabel="β", ylabel=MI_XT, xlim=(lowest, highest), title="where learning starts")
