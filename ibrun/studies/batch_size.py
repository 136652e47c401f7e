"""Does compression begin when the gradients turn to noise, whatever the batch size?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, ClassVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plotting.intervals import Interval, confidence_interval
from ibrun.plotting.style import BLUE, GREY, MARKERS, RED, error_bars, legend_above, note, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import (
    by_network,
    draw_fit,
    epoch_steps,
    fitted_exponent,
    full_batch_onsets,
    median_fit,
    noiseless,
)
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study

_COMPRESSED = "output_compressed_bits"


def _onset_exponent(runs: list[Run], tables: Tables) -> Evidence:
    """Take the exponent in epochs. The noisy run that fitted best says whether training was long enough."""
    noisy = [run for run in runs if not noiseless(run)]
    best = max(noisy or runs, key=lambda run: float(run.final.train_accuracy.median()))
    return fitted_exponent(tables[SUMMARY].set_index("fit").loc["epochs"], best)


def _noiseless_onset_exponent(own: Experiment, _: Experiment) -> Evidence:
    """Fit the exponent with every run's onset replaced by the onset at full batch, converted to that run's epochs."""
    onsets = full_batch_onsets(own.runs)
    runs = _with_both_events(own.runs, own.tables.main)
    transitions = by_network([phases.transition(run.results).to_series().reindex(onsets.network) for run in runs])
    onset_epochs = by_network([onsets.to_series() / epoch_steps(run) for run in runs])
    fit = median_fit("epochs", transitions, onset_epochs)
    return Evidence(Interval.of(fit, "exponent"), fit["networks"])


def _with_both_events(runs: Sequence[Run], table: pd.DataFrame) -> list[Run]:
    """Select the runs that have both a transition and an onset in the main table."""
    labels = table.dropna(subset=["transition", "onset"]).run.values
    return [run for run in runs if run.label in labels]


@dataclass(frozen=True, kw_only=True)
class BatchSize(Study):
    """Gives each run's transition and onset, and fits a power law through them, in epochs and in steps.

    The main table has each run's medians, and the summary has the two fits. Both events take fewer epochs when an epoch
    has more steps, which alone would make them proportional. The control therefore replaces each onset by the same
    network's onset at full batch, where there is no gradient noise.
    """

    title: ClassVar[str] = "Transition and onset by batch size"
    shows_gradients: ClassVar[bool] = True
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=6,
            statement="Over batch sizes, the onset is proportional to the transition",
            measure="Exponent of onset against transition, in epochs",
            low=0.8,
            high=1.2,
            paper="1 (talks)",
            evidence=_onset_exponent,
            control=Control(name="the onset at full batch", evidence=_noiseless_onset_exponent),
        ),
    )

    def tabulate(self, run: Run) -> pd.DataFrame:
        row: dict[str, Any] = {
            "batch": run.batch,
            "steps_per_epoch": epoch_steps(run),
            "gradient_noise": phases.has_gradient_noise(run.results),
            "networks": len(run.networks),
        }
        for name, epochs in (("transition", phases.transition(run.results)), ("onset", phases.onset(run.results))):
            median = confidence_interval(epochs.values, np.median) if phases.typical(epochs) else Interval()
            row |= median.columns(name)
            row[f"{name}_networks"] = int(epochs.count())
        row |= confidence_interval(phases.compression(run.results).isel(layer=-1)).columns(_COMPRESSED)
        return pd.DataFrame([row])

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        fitted = _with_both_events(runs, tables[MAIN])
        transitions = by_network([phases.transition(run.results).to_series() for run in fitted])
        onsets = by_network([phases.onset(run.results).to_series() for run in fitted])
        steps = np.array([epoch_steps(run) for run in fitted])[:, None]

        fits = [median_fit("epochs", transitions, onsets), median_fit("steps", transitions * steps, onsets * steps)]
        return tables | {SUMMARY: pd.DataFrame(fits)}

    def draw(self, tables: Tables) -> Figure:
        figure, grid = panels(3, size=(4.0, 3.7))
        for axes, (_, fit) in zip(grid[:2], tables[SUMMARY].iterrows(), strict=True):
            _draw_onsets(axes, tables.main, fit)
        _draw_compression(grid[2], tables.main)
        legend_above(figure, grid)
        return figure


def _draw_onsets(axes: Axes, table: pd.DataFrame, fit: pd.Series) -> None:
    """Draw each run's onset against its transition, in the unit of the fit: epochs or steps."""
    axes.set(xlabel=f"transition ({fit.fit})", ylabel=f"compression onset ({fit.fit})")
    both = table.dropna(subset=["transition", "onset"])
    if both.empty:
        note(axes, "No run has both a transition and an onset. Train for more epochs.")
        return

    scale = both.steps_per_epoch.to_numpy() if fit.fit == "steps" else 1
    x = both.transition * scale
    y = both.onset * scale
    x_errors = error_bars(both, "transition") * scale
    y_errors = error_bars(both, "onset") * scale
    colours = mpl.colormaps["viridis"](np.linspace(0, 0.9, len(both)))
    for i, (batch, marker) in enumerate(zip(both.batch, cycle(MARKERS))):
        errors = (y_errors[:, [i]], x_errors[:, [i]])
        axes.errorbar(x.iloc[i], y.iloc[i], *errors, marker, color=colours[i], linewidth=0.8, label=f"batch {batch}")

    span = [min(x.min(), y.min()) / 1.3, max(x.max(), y.max()) * 1.3]
    axes.plot(span, span, ":", color=GREY, label="equal")
    draw_fit(axes, fit, x)

    # At full batch an epoch is one step.
    for onset in table.onset[~table.gradient_noise].dropna():
        axes.axhline(onset, color=RED, linestyle="--", label="full batch: onset only")
    axes.set(xscale="log", yscale="log")


def _draw_compression(axes: Axes, table: pd.DataFrame) -> None:
    """Draw a bar for the bits that each run's output compresses."""
    names = np.where(table.gradient_noise, table.batch.astype(str), "full")
    colours = np.where(table.gradient_noise, BLUE, RED)
    axes.bar(
        range(len(table)), table[_COMPRESSED], yerr=error_bars(table, _COMPRESSED), color=colours, tick_label=names
    )
    axes.set(xlabel="batch size", ylabel="output's compression (bits)")
