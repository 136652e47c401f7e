"""The estimates, obstacles, controls and power-law fits that several claims use."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from ibrun.plane import phases
from ibrun.plotting.intervals import CONFIDENCE, Interval, confidence_interval
from ibrun.plotting.style import ORANGE
from ibrun.results.run import Run
from ibrun.studies.common.claims import Control, Evidence, Experiment, Undecidable
from ibrun.studies.common.tables import Tables
from ibrun.training.schedule import steps_per_epoch

# A claim about training needs a run that lasts AFTERMATH times as long as its median accuracy takes to reach FITTED.
FITTED = 0.9
AFTERMATH = 10

RISE_AND_FALL = "The lesser of the rise and the fall of the output's I(X;T), bits"


def only_run(runs: list[Run]) -> Run:
    """Return the one run that a claim is about. A sweep gives no verdict, because no run stands for the rest."""
    if len(runs) > 1:
        raise Undecidable(f"it is about one run, and the sweep has {len(runs)}")
    return runs[0]


def of_single_run(measure: Callable[[Run, Tables], Evidence]) -> Callable[[list[Run], Tables], Evidence]:
    """Make a claim's evidence from a measure of one run and that run's rows of the study's tables."""
    return lambda runs, tables: measure(only_run(runs), tables.of_run(runs[0].label))


def from_results(measure: Callable[[Run], Evidence]) -> Callable[[list[Run], Tables], Evidence]:
    """Make a claim's evidence from a measure of one run that needs none of the study's tables."""
    return lambda runs, _: measure(only_run(runs))


def no_evidence(obstacle: str) -> Evidence:
    """Return evidence that has no value, with the reason."""
    return Evidence(Interval(), 0, obstacle)


def unfitted(run: Run) -> str:
    """Say why a run is too short to judge, or return "". Networks need time to compress after they have fitted."""
    accuracy = run.results.train_accuracy.median("network")
    last_accuracy = float(accuracy[-1])
    if last_accuracy < FITTED:
        return f"training accuracy is only {last_accuracy:.2f}; train for longer"

    needed = AFTERMATH * int(phases.first_epoch(accuracy >= FITTED))
    if int(accuracy.epoch[-1]) < needed:
        return f"training stopped soon after it fitted; use {needed:,} epochs"
    return ""


def noiseless(run: Run) -> str:
    """Say that a run has no gradient noise, or return "" if it has."""
    return "" if phases.has_gradient_noise(run.results) else "the run has no gradient noise"


def over_networks(values: ArrayLike, obstacle: str, statistic: Callable[..., Any] = np.mean) -> Evidence:
    """Estimate a statistic of values whose last axis runs over networks. Networks with a NaN do not count."""
    finite = np.isfinite(np.atleast_2d(values)).all(axis=0)
    return Evidence(confidence_interval(values, statistic), int(finite.sum()), obstacle)


def share_of_networks(found: xr.DataArray, obstacle: str) -> Evidence:
    """Estimate the share of networks for which ``found`` is true, with the exact interval of Clopper and Pearson."""
    test = stats.binomtest(int(found.sum()), found.size)
    return Evidence(Interval(test.statistic, *test.proportion_ci(CONFIDENCE)), found.size, obstacle)


def last_hidden(values: xr.DataArray) -> xr.DataArray:
    """Pick the last hidden layer, or the output if there is none."""
    return values.isel(layer=max(values.sizes["layer"] - 2, 0))


def rise_and_fall(run: Run) -> Evidence:
    """Measure the bits by which the output's I(X;T) peaks above both its start and its end."""
    least, most = (bits.isel(layer=-1) for bits in phases.input_information(run.results))
    higher_end = most.isel(epoch=[0, -1]).max("epoch")
    return over_networks((least.max("epoch") - higher_end).clip(min=0), unfitted(run))


def full_batch_onsets(runs: list[Run]) -> xr.DataArray:
    """Return the step of each network's onset in the sweep's run at full batch, where an epoch is a step."""
    onsets = [phases.onset(run.results) for run in runs if noiseless(run)]
    if len(onsets) != 1 or not phases.typical(onsets[0]):
        raise Undecidable("it takes one run at full batch in which most networks have an onset")
    return onsets[0]


def epoch_steps(run: Run) -> int:
    """Count the training steps in one epoch of a run."""
    return steps_per_epoch(run.results.attrs["train_examples"], run.results.attrs["batch_size"])


def fitted_exponent(fit: Any, run: Run) -> Evidence:
    """Take the exponent from a row of a summary table, if ``run`` has gradient noise and is long enough."""
    return Evidence(Interval.of(fit, "exponent"), int(fit.networks), noiseless(run) or unfitted(run))


def with_shuffled_labels(
    measure: Callable[[Run], Evidence], protocol: str, experiment: str = "shuffled_labels"
) -> Control:
    """Make the control that takes a claim's measure of networks that have no rule to learn.

    The phases keep their definitions, so a network that does not lower its loss has no transition and no onset.

    Args:
        measure: The claim's measure of one run.
        protocol: The protocol of the claim's run. If the user typed another, every experiment has only that one.
        experiment: The experiment that trains on shuffled labels.
    """

    def evidence(_: Experiment, shuffled: Experiment) -> Evidence:
        run = only_run([run for run in shuffled.runs if run.settings["protocol"] == protocol] or shuffled.runs)
        if not run.settings["dataset"]["shuffle_labels"]:
            return no_evidence("the labels were not shuffled")

        # These networks train as long as the claim's networks, and need not fit their labels.
        return replace(measure(run), obstacle="")

    return Control(name="shuffled labels", evidence=evidence, experiment=experiment)


class PowerLaw(NamedTuple):
    """The power law y = factor · x^exponent."""

    exponent: NDArray[np.float64]
    factor: NDArray[np.float64]


def power_law(x: ArrayLike, y: ArrayLike) -> PowerLaw:
    """Fit a power law along the first axis, for all the other axes at once. It is NaN unless x takes two values.

    Example:
        ``power_law([1, 4, 9], [3, 6, 9])`` has the exponent 0.5 and the factor 3.
    """
    with warnings.catch_warnings(action="ignore"):  # Too few values, or a logarithm of 0, give NaN.
        log_x, log_y = np.broadcast_arrays(np.log(np.asarray(x, float)), np.log(np.asarray(y, float)))
        span = log_x.max(axis=0, initial=-np.inf) - log_x.min(axis=0, initial=np.inf)

        # Fit a straight line in log-log space by least squares.
        # SciPy's linregress would refuse a whole bootstrap if x were constant in one resample.
        centred = log_x - log_x.mean(axis=0)
        spread = np.where(span > 1e-6, (centred**2).sum(axis=0), np.nan)
        exponent = (centred * log_y).sum(axis=0) / spread
        return PowerLaw(exponent, np.exp(log_y.mean(axis=0) - exponent * log_x.mean(axis=0)))


def by_network(series: list[pd.Series]) -> NDArray[np.float64]:
    """Align each run's values as (run, network), with NaN where it lacks one. Network i has one seed in every run."""
    return pd.DataFrame(series).to_numpy(float)


def median_fit(name: str, x: NDArray[np.float64], y: NDArray[np.float64]) -> dict[str, Any]:
    """Fit a power law through the medians over networks of x and y, each (run, network), as a row of a summary."""
    pairs = np.stack(np.broadcast_arrays(x, y))
    complete = pairs[..., np.isfinite(pairs).all(axis=(0, 1))]

    factor = float(power_law(*np.median(complete, axis=-1)).factor) if complete.size else np.nan
    interval = confidence_interval(complete, lambda chosen, axis: power_law(*np.median(chosen, axis=axis)).exponent)
    return {"fit": name, **interval.columns("exponent"), "factor": factor, "networks": complete.shape[-1]}


def draw_fit(axes: Axes, fit: pd.Series, x: pd.Series) -> None:
    """Draw a row of ``median_fit`` across the range of ``x``, if it has an exponent."""
    if pd.notna(fit.exponent):
        span = np.array([x.min() / 1.1, x.max() * 1.1])
        axes.plot(span, fit.factor * span**fit.exponent, color=ORANGE, label="power-law fit")
        axes.set_title(f"fitted exponent {Interval.of(fit, 'exponent').text()}")
