"""Saxe et al.'s objection: do networks compress if their units do not saturate on both sides?"""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane import phases
from ibrun.plane.paths import gradient_paths, mean_paths
from ibrun.results.run import Run
from ibrun.studies.common.claims import Claim, Evidence
from ibrun.studies.common.evidence import (
    last_hidden,
    no_evidence,
    only_run,
    over_networks,
    unfitted,
    with_shuffled_labels,
)
from ibrun.studies.common.tables import MAIN, Tables, planes_over_gradients
from ibrun.studies.study import Study


def _hidden_compression(run: Run) -> Evidence:
    """Measure the bits that the last hidden layer compresses."""
    return over_networks(last_hidden(phases.compression(run.results)), unfitted(run))


def _relu_compression(runs: list[Run], _: Tables) -> Evidence:
    """Measure the compression of the sweep's ReLU networks."""
    relu_runs = [run for run in runs if run.settings["architecture"].get("activation") == "relu"]
    if not relu_runs:
        return no_evidence("no ReLU networks were trained")
    return _hidden_compression(only_run(relu_runs))


@dataclass(frozen=True, kw_only=True)
class TanhVsRelu(Study):
    """Shows the paths and the gradients for each activation function.

    The settings are those of Saxe et al. 2018. The main table has the mean paths, and "gradients" has the gradients'
    medians. The control trains ReLU networks on shuffled labels.
    """

    title: ClassVar[str] = "tanh against ReLU"
    shows_gradients: ClassVar[bool] = True
    further_tables: ClassVar[tuple[str, ...]] = ("gradients",)
    claims: ClassVar[tuple[Claim, ...]] = (
        Claim(
            number=16,
            statement="ReLU networks compress too",
            measure="Bits that the last hidden ReLU layer compresses",
            low=1,
            paper="tanh only; Saxe et al. find none",
            evidence=_relu_compression,
            control=with_shuffled_labels(_hidden_compression, protocol="saxe", experiment="shuffled_relu"),
        ),
    )

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        return {MAIN: mean_paths(run), "gradients": gradient_paths(run)}

    def draw(self, tables: Tables) -> Figure:
        return planes_over_gradients(tables, printed=False)
