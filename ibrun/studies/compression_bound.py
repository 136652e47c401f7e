"""The input-compression bound, beside the classical bound and the measured generalisation gap."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun import theory
from ibrun.datasets.split import held_out_rows
from ibrun.errors import UserError
from ibrun.models.feedforward import Network
from ibrun.models.model import Model
from ibrun.options.settings import setting
from ibrun.plane.task import Plane, Setup
from ibrun.plotting.intervals import confidence_interval
from ibrun.plotting.style import GREY, error_bars, legend_above, panels
from ibrun.results.run import Run
from ibrun.studies.common.evidence import last_hidden
from ibrun.studies.common.tables import Tables
from ibrun.studies.study import CountedStudy
from ibrun.training.engine import training_rows


@dataclass(frozen=True, kw_only=True)
class CompressionBound(CountedStudy):
    """Gives both bounds and the gap for each sample size. The conjectured bound takes the last hidden layer as T.

    Tishby conjectured that the gap is at most √((2^I(X;T) + ln(1/δ)) / 2n). The binned I(X;T) depends on the number of
    bins, and so does that bound. The classical bound counts the trained parameters. The measured gap is the test error
    minus the training error.
    """

    title: ClassVar[str] = "The input-compression bound"

    delta: float = setting(0.05, "the chance that a generalisation bound fails", between=(1e-30, 1.0))

    def __post_init__(self) -> None:
        if self.delta >= 1:
            raise UserError("theory.delta is the chance that the bound fails, so it must be below 1, such as 0.05.")

    def check_job(self, task: Plane, setup: Setup) -> None:
        sample = training_rows(setup.data, task.seed, network=0, examples=setup.examples)
        if not len(held_out_rows(setup.data, sample)):
            raise UserError(
                "The study compression_bound measures the test error, and no row is left to test on. "
                "Lower sample.fraction."
            )

    def tabulate(self, run: Run) -> pd.DataFrame:
        rates = last_hidden(run.final.mi_xt).clip(min=0)  # A user's estimator may go below 0.
        conjectured = theory.input_compression_bound(rates.values, run.examples, self.delta)
        row = {
            "examples": run.examples,
            "mi_xt": float(rates.mean()),
            "delta": self.delta,
            **confidence_interval(run.final.train_accuracy - run.final.test_accuracy).columns("gap"),
            **confidence_interval(conjectured).columns("compression_bound"),
            "classical_bound": float(theory.classical_bound(_trained_parameters(run.model), run.examples, self.delta)),
        }
        return pd.DataFrame([row])

    def draw(self, tables: Tables) -> Figure:
        # A line joins the runs that differ only in their sample. Each further setting gets a panel.
        table = tables.main
        settings = table.groupby(table.run.map(_without_sample), sort=False)
        highest = table[["classical_bound", "compression_bound"]].max(axis=None)
        figure, grid = panels(len(settings), sharey=True)
        for axes, (label, rows) in zip(grid, settings, strict=True):
            rows = rows.sort_values("examples")
            axes.plot(rows.examples, rows.classical_bound, "s-", label="classical bound")
            for column, style, name in (
                ("compression_bound", "^-", "input-compression bound (a conjecture)"),
                ("gap", "o-", "measured: test error − training error"),
            ):
                axes.errorbar(rows.examples, rows[column], error_bars(rows, column), fmt=style, capsize=2, label=name)
            if highest > 1:
                axes.axhspan(1, 1.05 * highest, color=GREY, alpha=0.12, linewidth=0, label="vacuous")
            axes.set(xscale="log", xlabel="training examples", ylabel="generalisation gap", title=label)
        legend_above(figure, grid)
        return figure


def _trained_parameters(model: Model) -> int:
    """Count the parameters that training chooses. A user's module may hold others, such as running means."""
    if isinstance(model, Network):
        return model.size

    import torch

    stacked = model.stacked("cpu")
    tensors = stacked.unflatten(torch.empty(1, model.size))
    return sum(tensor.numel() for tensor, trained in zip(tensors, stacked.trainable, strict=True) if trained)


def _without_sample(label: str) -> str:
    """Leave the sample out of a run's label."""
    parts = label.split(", ")
    return ", ".join(part for part in parts if not part.startswith(("sample=", "fraction=", "sample.fraction=")))
