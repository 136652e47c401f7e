"""A control: the paper's networks, trained on labels that have nothing to do with the inputs."""

from dataclasses import dataclass
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from ibrun.plane.paths import gradient_paths, mean_paths
from ibrun.results.run import Run
from ibrun.studies.common.tables import MAIN, Tables, planes_over_gradients
from ibrun.studies.study import Study


@dataclass(frozen=True, kw_only=True)
class ShuffledLabels(Study):
    """Shows the paths and the gradients of networks that have no rule to learn."""

    title: ClassVar[str] = "Shuffled labels"
    note: ClassVar[str] = "These networks have no rule to learn. They can only memorise a few of their labels."
    shows_gradients: ClassVar[bool] = True
    further_tables: ClassVar[tuple[str, ...]] = ("gradients",)

    def tabulate(self, run: Run) -> dict[str, pd.DataFrame]:
        return {MAIN: mean_paths(run), "gradients": gradient_paths(run)}

    def draw(self, tables: Tables) -> Figure:
        return planes_over_gradients(tables, printed=False)


@dataclass(frozen=True, kw_only=True)
class ShuffledRelu(ShuffledLabels):
    """Shows the same for the ReLU networks of the experiment tanh_vs_relu."""

    name: ClassVar[str] = "shuffled_relu"
    title: ClassVar[str] = "ReLU networks with shuffled labels"
