"""One network's layers, projected to two dimensions as training goes."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ibrun.plane.task import Plane, Setup
from ibrun.plotting.style import epoch_name, layer_name, legend_above, panels, series_colours
from ibrun.results.run import Run
from ibrun.seeding import stream
from ibrun.studies.common.recompute import DOUBLE, layers_of, measured_rows_of
from ibrun.studies.common.tables import Tables
from ibrun.studies.study import Study
from ibrun.training.schedule import at_shares

PROJECTED_ROWS = 1000
MOMENTS = (0, 0.01, 0.04, 0.2, 1)  # These are shares of the run's length.

_CLASSES_IN_LEGEND = 20


def classical_scaling(points: NDArray[np.floating]) -> NDArray[np.float64]:
    """Place (point, unit) in two dimensions, as (point, 2), by classical multidimensional scaling.

    For Euclidean distances that is the projection on the first two principal axes.
    """
    centred = points - points.mean(axis=0, dtype=np.float64)
    directions, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    coordinates = (directions * lengths)[:, :2]
    return np.pad(coordinates, ((0, 0), (0, 2 - coordinates.shape[1])))  # A single unit has no second axis.


@dataclass(frozen=True, kw_only=True)
class LayerProjection(Study):
    """Shows the first network's layers on a seeded choice of the measured rows."""

    title: ClassVar[str] = "Layers in two dimensions"

    def memory(self, task: Plane, setup: Setup) -> float:
        # The SVD holds five copies of a layer's activations.
        return 5 * DOUBLE * setup.model.unit_edges[-1] * min(PROJECTED_ROWS, setup.measured_rows)

    def tabulate(self, run: Run) -> pd.DataFrame:
        network = run.first_network
        engine = run.make_engine()
        rows = stream(run.task.seed).permutation(measured_rows_of(run, network))[:PROJECTED_ROWS]
        classes = run.data.labels[rows]
        class_names = np.array(run.data.classes)[classes]

        parts = []
        for position in at_shares(run.weight_epochs, MOMENTS):
            for number, layer in enumerate(layers_of(run, engine, network, position, rows), 1):
                places = classical_scaling(layer.values[0].T)

                # An axis has no natural sign. Let the classes rise along each, so that all panels face one way.
                falling = (classes - classes.mean()) @ places < 0
                places[:, falling] *= -1

                where = {"network": network, "epoch": run.weight_epochs[position], "layer": number, "row": rows}
                parts.append(pd.DataFrame(where | {"label": class_names, "x": places[:, 0], "y": places[:, 1]}))
        return pd.concat(parts)

    def draw(self, tables: Tables) -> Figure:
        table = tables.main
        moments = table.groupby(["run", "epoch"], sort=False)
        classes = sorted(table.label.unique())
        colours = dict(zip(classes, series_colours(len(classes)), strict=True))

        # Each moment gets a row, with a panel for each layer.
        columns = table.layer.max()
        figure, grid = panels(len(moments) * columns, columns, (1.7, 1.6))
        for axes in grid:
            axes.set(xticks=[], yticks=[])
            axes.set_aspect("equal", "datalim")

        for row, ((run, _), points) in enumerate(moments):
            grid[row * columns].set_ylabel(f"{run}\n{epoch_name(points.epoch.iloc[0])}".strip())
            for layer, cloud in points.groupby("layer"):
                axes = grid[row * columns + layer - 1]
                axes.scatter(
                    cloud.x, cloud.y, 3, [colours[label] for label in cloud.label], linewidths=0, rasterized=True
                )
                if row == 0:
                    axes.set_title(layer_name(layer, points.layer.max()))

        for label in classes[:_CLASSES_IN_LEGEND]:
            grid[0].scatter([], [], 20, color=colours[label], label=f"class {label}")
        legend_above(figure, grid[:1])
        figure.supylabel(
            f"network {table.network.iloc[0]}, by multidimensional scaling; each panel on its own scale", fontsize=9
        )
        return figure
