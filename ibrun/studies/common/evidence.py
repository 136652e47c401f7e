"""Evidence that several claims use, and the obstacles that keep a run from deciding one."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import stats

from ibrun.plane import phases
from ibrun.plotting.intervals import CONFIDENCE, Interval, bootstrap
from ibrun.results.run import Run
from ibrun.studies.common.claims import Control, Evidence, Experiment
from ibrun.studies.common.tables import Tables
from ibrun.training.schedule import steps_per_epoch

FITTED = 0.9  # the median training accuracy below which networks have not shown what training does
AFTERMATH = 10  # a run must last this many times as long as it took to reach that accuracy

RISE_AND_FALL = "The lesser of the rise and the fall of the output's I(X;T), bits"
NO_FULL_BATCH_ONSET = "it takes one run at full batch in which most networks have an onset"


def of_single_run(evidence: Callable[[Run, Tables], Evidence]) -> Callable[[list[Run], Tables], Evidence]:
    """Mark evidence that is about one run. A sweep gives no verdict on it, as none of its runs stands for the rest."""

    @wraps(evidence)
    def of_runs(runs: list[Run], tables: Tables) -> Evidence:
        if len(runs) > 1:
            return several_runs(runs)
        (run,) = runs
        return evidence(run, tables.of_run(run.label))

    return of_runs


def from_results(measure: Callable[[Run], Evidence]) -> Callable[[list[Run], Tables], Evidence]:
    """Make a claim's evidence from a measure of one run that needs none of the study's tables."""
    return of_single_run(lambda run, _: measure(run))


def no_evidence(obstacle: str) -> Evidence:
    """Give no value, for this reason."""
    return Evidence(Interval(), 0, obstacle)


def several_runs(runs: list[Run]) -> Evidence:
    """Give no value, because the claim is about one run and any of these could be meant."""
    return no_evidence(f"it is about one run, and the sweep has {len(runs)}")


def unfitted(run: Run) -> str:
    """Say why a run is too short to judge, or return "". One that stops soon after it fits has no time to compress."""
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
    return Evidence(bootstrap(values, statistic), int(finite.sum()), obstacle)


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


def full_batch_onsets(runs: list[Run]) -> xr.DataArray | None:
    """Return the step of each network's onset in the sweep's run at full batch, or None unless most have one."""
    full_batch = [run for run in runs if noiseless(run)]
    if len(full_batch) != 1:
        return None
    onsets = phases.onset(full_batch[0].results)  # At full batch an epoch is one step.
    return onsets if phases.typical(onsets) else None


def epoch_steps(run: Run) -> int:
    """Count the training steps in one epoch of a run."""
    return steps_per_epoch(run.results.attrs["train_examples"], run.results.attrs["batch_size"])


def fitted_exponent(fit: Any, run: Run) -> Evidence:
    """Take the exponent from a row of a summary table, if ``run`` has gradient noise and is long enough."""
    return Evidence(Interval.of(fit, "exponent"), int(fit.networks), noiseless(run) or unfitted(run))


# Controls that several claims use.


def with_shuffled_labels(
    measure: Callable[[Run], Evidence], protocol: str, experiment: str = "shuffled_labels"
) -> Control:
    """Make the control that takes a claim's measure of networks that have no rule to learn.

    Args:
        measure: The claim's measure of one run.
        protocol: The protocol of the claim's run. If the user typed another, every experiment has only that one.
        experiment: The experiment that trains on shuffled labels.
    """

    def evidence(_: Experiment, shuffled: Experiment) -> Evidence:
        runs = [run for run in shuffled.runs if run.settings["protocol"] == protocol] or shuffled.runs
        if len(runs) > 1:
            return several_runs(runs)
        if not runs[0].settings["dataset"]["shuffle_labels"]:
            return no_evidence("the labels were not shuffled")

        # These networks train as long as the claim's. That they never fit their labels is no obstacle.
        return replace(measure(runs[0]), obstacle="")

    return Control(name="shuffled labels", evidence=evidence, experiment=experiment)
