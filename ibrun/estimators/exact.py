"""Exact counts for networks that are trained with quantised activations (Lorenzen, Igel & Nielsen 2022)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ibrun.errors import UserError
from ibrun.estimators.counting import Grid, grid_information
from ibrun.estimators.estimator import Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.models.model import MeasuredLayer


@dataclass(frozen=True, kw_only=True)
class Exact(Estimator):
    """The plug-in estimate with one cell for each quantised level, so that binning loses no information.

    Training does not round the softmax, so the softmax is rounded here.
    """

    name: ClassVar[str] = "exact"

    def caption(self) -> str:
        return "exact counts of quantised levels"

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        if any(layer.levels is None for layer in layers):
            raise UserError("estimator=exact needs a network trained with architecture.quantize_bits, such as 8.")

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        assert layer.layer.levels is not None
        level, spacing = layer.layer.levels
        grid = Grid(level - spacing / 2, 1 / spacing, -math.inf, math.inf)
        counted = layer.with_prediction()
        return grid_information(counted.block, counted.units, grid, labels)
