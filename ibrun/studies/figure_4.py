"""The paper's Figure 4: the gradients' mean and spread, as the authors' code draws them and as they are."""

from dataclasses import dataclass, replace
from itertools import batched
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.plane import by_run
from ibrun.plane.figures.training import draw_snr, gradients
from ibrun.plotting.intervals import confidence_interval
from ibrun.plotting.style import layer_colours, legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Control, Evidence, Experiment
from ibrun.studies.common.evidence import (
    epoch_steps,
    from_results,
    full_batch_onsets,
    noiseless,
    over_networks,
    share_of_networks,
    unfitted,
    with_shuffled_labels,
)
from ibrun.studies.common.printed import (
    MEAN,
    VARIANCE,
    authors_initial_ratio,
    both_gradient_paths,
    draw_side_by_side,
    is_printed_setup,
)
from ibrun.studies.common.tables import MAIN, SUMMARY, Tables
from ibrun.studies.study import Study

# A model read the first and the last layer's curves from the image to about a tenth of a decade.
PRINTED_CURVES = pd.DataFrame(
    [
        (1, 1, 0.08, 0.0008),
        (1, 6, 0.08, 0.0004),
        (170, 1, 0.055, 0.007),
        (170, 6, 0.07, 0.002),
        (350, 1, 0.022, 0.04),
        (350, 6, 0.014, 0.009),
        (1000, 1, 0.035, 0.18),
        (1000, 6, 0.009, 0.033),
        (3000, 1, 0.02, 0.58),
        (3000, 6, 0.004, 0.12),
        (9000, 1, 0.014, 0.3),
        (9000, 6, 0.002, 0.045),
    ],
    columns=["printed_epoch", "layer", "printed_mean", "printed_std"],
)
COMPARED_FROM = 170  # Errors count from this epoch on, because the earlier level varies much between networks.
_SAME_EPOCH = 0.05  # A measured epoch stands for a printed epoch if they differ by at most this share.


def _transition_found(run: Run) -> Evidence:
    """Measure the share of networks that have a transition."""
    return share_of_networks(phases.transition(run.results).notnull(), noiseless(run) or unfitted(run))


def _initial_snr(run: Run) -> Evidence:
    """Measure the untrained networks' median signal-to-noise ratio, and say what the authors' code makes of it."""
    evidence = over_networks(phases.network_snr(run.results).isel(epoch=0), noiseless(run), np.median)
    as_printed = confidence_interval(authors_initial_ratio(run.results), np.median).text(0)
    remark = f"the authors' code plots the variance as STD, which gives these networks a ratio of {as_printed}"
    return replace(evidence, remark=remark)


def _onset_over_transition(run: Run) -> Evidence:
    """Measure the median ratio of a network's onset to its own transition."""
    ratios = phases.onset(run.results) / phases.transition(run.results)
    return over_networks(ratios, noiseless(run) or unfitted(run), np.median)


def _noiseless_onset_over_transition(own: Experiment, batch_sizes: Experiment) -> Evidence:
    """Measure the ratio of a network's onset at full batch to its transition in batches, with both in steps."""
    onsets = full_batch_onsets(batch_sizes.runs)
    run = own.runs[0]
    transitions = phases.transition(run.results) * epoch_steps(run)
    return over_networks(onsets / transitions, "", np.median)


@dataclass(frozen=True, kw_only=True)
class Figure4(Study):
    """Shows each layer's gradient statistics over training, in the authors' way and in the caption's.

    The main table has both kinds of curve, as medians over the networks, beside the printed points. The summary has the
    initial ratios, and the root-mean-square distances from the printed points in decades. ``authors_curves`` gives the
    authors' formulas. Gradient noise needs batches, so this experiment uses protocol=text. Its learning rate and batch
    size were chosen for the time of the transition, and not for the curves' heights.

    The controls of the drift and of the initial SNR have shuffled labels. Gradient noise is said to start the
    compression, so the control of that claim takes the same network's onset at full batch.
    """

    title: ClassVar[str] = "Figure 4. Drift and diffusion of the gradients"
    note: ClassVar[str] = (
        "The curve that the authors' code labels STD is a variance, with no square root, and each layer's curves "
        "include the layers before it (plot_gradients in github.com/ravidziv/IDNNs, commit 0ff1940). Gradients far "
        "below 1 then seem to have far less noise than they do. That the printed figure came from this code is our "
        "inference. The errors below are root-mean-square distances from the printed points, in decades, from epoch "
        "170 on."
    )
    shows_gradients: ClassVar[bool] = True
    further_tables: ClassVar[tuple[str, ...]] = (SUMMARY,)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=3,
            statement="Gradients pass from drift to diffusion",
            measure="Share of networks whose SNR falls to half its earlier level",
            low=0.8,
            paper="all",
            evidence=from_results(_transition_found),
            control=with_shuffled_labels(_transition_found, protocol="text"),
        ),
        Claim(
            number=4,
            statement="At first the mean gradient dwarfs its noise",
            measure="Median SNR at epoch 0",
            low=10,
            paper="100 to 200",
            evidence=from_results(_initial_snr),
            control=with_shuffled_labels(_initial_snr, protocol="text"),
        ),
        Claim(
            number=5,
            statement="The transition coincides with the compression onset",
            measure="Median of each network's onset over its transition",
            low=0.5,
            high=2,
            paper="about 1",
            evidence=from_results(_onset_over_transition),
            control=Control(
                name="the onset at full batch", evidence=_noiseless_onset_over_transition, experiment="batch_size"
            ),
        ),
    )

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        table = both_gradient_paths(run).merge(_printed_points(run), how="left", on=["epoch", "layer"])
        compared = table[table.printed_epoch >= COMPARED_FROM]
        summary = {
            **confidence_interval(phases.network_snr(run.results).isel(epoch=0), np.median).columns("initial_snr"),
            **confidence_interval(authors_initial_ratio(run.results), np.median).columns("initial_mean_over_variance"),
            "error_of_mean": _decades_apart(compared[MEAN], compared.printed_mean),
            "error_of_variance": _decades_apart(compared[VARIANCE], compared.printed_std),
            "error_of_true_std": _decades_apart(compared.grad_std, compared.printed_std),
        }
        return {MAIN: table, SUMMARY: pd.DataFrame([summary])}

    def draw(self, tables: Tables) -> Figure:
        if MEAN not in tables.main:  # Format 1 has only the true statistics.
            return gradients(tables.main)

        runs = by_run(tables.main)
        figure, grid = panels(3 * len(runs), columns=3, size=(4.0, 3.9), least=(2.6, 2.2))
        for (label, rows), (as_printed, as_described, snr) in zip(runs, batched(grid, 3, strict=True), strict=True):
            draw_side_by_side(as_printed, as_described, rows, label)
            _mark_printed(as_printed, rows)
            draw_snr(snr, rows)
            snr.set_title(f"{label}\nThe true signal-to-noise ratio".strip())
        legend_above(figure, grid[::-1])  # In this order, the legend avoids the SNR's faint lines.
        return figure


def _printed_points(run: Run) -> pd.DataFrame:
    """Return the printed points that show networks like the run's, each with the measured epoch that is nearest."""
    epochs = phases.gradient_moments(run.results).epoch
    nearest = epochs.sel(epoch=PRINTED_CURVES.printed_epoch.to_numpy(), method="nearest").values
    points = PRINTED_CURVES.assign(epoch=nearest)
    is_near = (points.epoch / points.printed_epoch - 1).abs() <= _SAME_EPOCH
    return points[is_near & is_printed_setup(run)]


def _decades_apart(ours: pd.Series, printed: pd.Series) -> float:
    """Return the root-mean-square of log10(ours / printed). It is NaN if none of ours is positive."""
    decades = (ours.where(ours > 0) / printed).map(np.log10)
    return float((decades**2).mean() ** 0.5)


def _mark_printed(axes: Axes, table: pd.DataFrame) -> None:
    """Mark the printed points, in the colours of their layers."""
    points = table.dropna(subset="printed_epoch")
    if points.empty:
        return

    palette = layer_colours(table.layer.max())
    colours = [palette[layer - 1] for layer in points.layer]
    for column, marker, label in (("printed_mean", "o", "printed mean"), ("printed_std", "X", 'printed "STD"')):
        axes.scatter(points.printed_epoch, points[column], 45, colours, marker=marker, edgecolor="black", zorder=5)
        axes.plot([], [], marker, color="white", markeredgecolor="black", markersize=7, label=label)
