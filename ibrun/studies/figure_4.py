"""The paper's Figure 4: the gradients' mean and spread, as drift gives way to diffusion."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.figures.gradients import gradients
from ibrun.plane.paths import gradient_paths
from ibrun.plane.runs import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import noiseless, of_single_run, over_networks, unfitted
from ibrun.studies.common.tables import Tables
from ibrun.studies.common.trained import TrainedRun
from ibrun.studies.study import Study


@of_single_run
def _transition_found(run: Run, _: Tables) -> Evidence:
    """Measure the share of networks that have a transition."""
    return over_networks(phases.transition(run.results).notnull(), noiseless(run) or unfitted(run))


@of_single_run
def _initial_snr(run: Run, _: Tables) -> Evidence:
    """Measure the untrained networks' median signal-to-noise ratio."""
    return over_networks(phases.network_snr(run.results).isel(epoch=0), noiseless(run), np.median)


@of_single_run
def _onset_over_transition(run: Run, _: Tables) -> Evidence:
    """Measure the median ratio of a network's onset to its own transition."""
    ratios = phases.onset(run.results) / phases.transition(run.results)
    return over_networks(ratios, noiseless(run) or unfitted(run), np.median)


@dataclass(frozen=True, kw_only=True)
class Figure4(Study):
    """Shows each layer's gradient statistics over training."""

    name: ClassVar[str] = "figure_4"
    title: ClassVar[str] = "Figure 4. Drift and diffusion of the gradients"
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=3,
            statement="Gradients pass from drift to diffusion",
            measure="Share of networks whose SNR falls to half its earlier level",
            low=0.8,
            paper="all",
            evidence=_transition_found,
        ),
        Claim(
            number=4,
            statement="At first the mean gradient dwarfs its noise",
            measure="Median SNR at epoch 0",
            low=10,
            paper="100 to 200",
            evidence=_initial_snr,
        ),
        Claim(
            number=5,
            statement="The transition coincides with the compression onset",
            measure="Median of each network's onset over its transition",
            low=0.5,
            high=2,
            paper="about 1",
            evidence=_onset_over_transition,
        ),
    )

    def tabulate(self, run: TrainedRun) -> pd.DataFrame:
        return gradient_paths(run)

    def draw(self, tables: Tables) -> Figure:
        return gradients(tables.main)
