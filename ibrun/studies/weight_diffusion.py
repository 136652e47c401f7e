"""Do the weights wander like a random walk after the transition?"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from ibrun.plane import phases
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import GREY, RED, note
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import (
    PowerLaw,
    epoch_steps,
    fitted_exponent,
    no_evidence,
    noiseless,
    of_single_run,
    only_run,
    over_networks,
    power_law,
)
from ibrun.studies.common.recompute import DOUBLE, FLOAT
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables, for_each_run
from ibrun.studies.study import Study

FREE_DIFFUSION = 0.5  # A random walk's distance grows with this power of the time.


@of_single_run
def _diffusion_exponent(run: Run, tables: Tables) -> Evidence:
    """Take the networks' median exponent."""
    return fitted_exponent(tables[SUMMARY].iloc[0], run)


def _noiseless_exponent(own: Experiment, full_batch: Experiment) -> Evidence:
    """Take each network's exponent at full batch, from the step at which it has its transition in batches."""
    control = only_run(full_batch.runs)
    run = own.runs[0]
    steps = int(run.results.epoch[-1]) * epoch_steps(run)
    if not noiseless(control) or int(control.results.epoch[-1]) != steps:
        return no_evidence(f"it takes a run of {steps:,} epochs at full batch")

    start_steps = own.tables["networks"].set_index("network").start_epoch * epoch_steps(run)
    exponents = []
    for network, fits in full_batch.tables.main.groupby("network"):
        if network in start_steps:
            nearest = (fits.start_epoch - start_steps[network]).abs().idxmin()
            exponents.append(fits.exponent[nearest])
    return over_networks(exponents, "", np.median)


@dataclass(frozen=True, kw_only=True)
class WeightDiffusion(Study):
    """Follows the distance of each network's weights from where they were at its own transition.

    Without gradient noise, the compression onset stands in for the transition. A power law is fitted from twice that
    epoch on. The curve may bend, so the exponent is an average slope. The main table has the median curve, "networks"
    has each network's fit, and the summary has the median exponent.

    The control trains the same networks at full batch for as many steps, and measures from the same step.
    """

    title: ClassVar[str] = "The weights' distance after the transition"
    further_tables: ClassVar[tuple[str, ...]] = ("networks", SUMMARY)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=8,
            statement="After the transition the weights diffuse",
            measure="Median exponent of distance against time",
            low=0.4,
            high=0.6,
            paper="0.5, for a random walk",
            evidence=_diffusion_exponent,
            control=Control(
                name="full batch, from the same step", evidence=_noiseless_exponent, experiment="full_batch"
            ),
        ),
    )

    def memory(self, task: Plane, setup: Setup) -> float:
        # Memory holds one network's weights, their changes, and the squared changes.
        return (2 * FLOAT + DOUBLE) * len(task.weight_epochs(setup)) * setup.model.size

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        epochs = run.weight_epochs
        find_start = phases.transition if phases.has_gradient_noise(run.results) else phases.onset
        shared_times = np.unique(np.geomspace(1, epochs[-1], 60).round())

        curves = []
        exponents = []
        for network, start_epoch in find_start(run.results).dropna("network").to_series().items():
            start = np.abs(epochs - start_epoch).argmin()
            if start == len(epochs) - 1:
                continue

            elapsed, distance = displacement(run, network, start)
            curves.append(np.interp(shared_times, elapsed, distance, left=np.nan, right=np.nan))
            fit = late_power_law(elapsed, distance, epochs[start])
            exponents.append((network, epochs[start], float(fit.exponent), float(fit.factor)))

        fits = pd.DataFrame(exponents, columns=["network", "start_epoch", "exponent", "factor"]).dropna()
        summary = {
            **confidence_interval(fits.exponent, np.median).columns("exponent"),
            "networks": len(fits),
            "start_epoch": fits.start_epoch.median(),
        }
        return {MAIN: _median_curve(shared_times, curves), "networks": fits, SUMMARY: pd.DataFrame([summary])}

    @for_each_run(panel_count=1)
    def draw(self, tables: Tables, axes: Axes) -> None:
        """Draw one run's distance against time, with the fitted slope and that of free diffusion."""
        table = tables.main
        axes.set(xlabel="epochs since the network's transition", ylabel="distance of the weights from their place then")
        if table.empty or not (table.distance > 0).any():
            note(axes, "No network reached a transition. Train for more epochs.")
            return

        axes.plot(table.elapsed_epochs, table.distance, label="median, and 10% to 90%")
        axes.fill_between(table.elapsed_epochs, table.p10, table.p90, alpha=0.2, linewidth=0)

        # Both slopes pass through the middle of the fitted range.
        fit = tables[SUMMARY].iloc[0]
        late = table[table.elapsed_epochs >= fit.start_epoch]
        if len(late):
            middle = np.exp(np.log(late[["elapsed_epochs", "distance"]]).mean())
            relative_time = late.elapsed_epochs / middle.elapsed_epochs
            label = f"fit: exponent {Interval.of(fit, 'exponent').text()}"
            times = late.elapsed_epochs
            axes.plot(times, middle.distance * relative_time**fit.exponent, "--", color=RED, label=label)
            axes.plot(
                times, middle.distance * relative_time**FREE_DIFFUSION, ":", color=GREY, label="free diffusion: ½"
            )
        axes.set(xscale="log", yscale="log")


def displacement(run: Run, network: int, start: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Return the epochs elapsed and the distance that a network's weights have moved, after the snapshot ``start``."""
    epochs = run.weight_epochs
    moves = run.weights[start + 1 :, network] - run.weights[start, network]
    distance = np.linalg.norm(run.model.weight_norms(moves), axis=1)
    return epochs[start + 1 :] - epochs[start], distance


def late_power_law(elapsed: NDArray[np.int64], distance: NDArray[np.float64], start_epoch: int) -> PowerLaw:
    """Fit a power law to a displacement, from twice its starting epoch on."""
    late = elapsed >= start_epoch
    return power_law(elapsed[late], distance[late])


def _median_curve(times: NDArray[np.float64], curves: list[NDArray[np.float64]]) -> pd.DataFrame:
    """Give the networks' median distance and its deciles, at those times that at least half of them reach."""
    distances = pd.DataFrame({"elapsed_epochs": np.tile(times, len(curves)), "distance": np.ravel(curves)})
    by_time = distances.dropna().groupby("elapsed_epochs").distance

    table = by_time.agg(distance="median", networks="count")
    table["p10"] = by_time.quantile(0.1)
    table["p90"] = by_time.quantile(0.9)
    return table[2 * table.networks >= len(curves)].reset_index()
