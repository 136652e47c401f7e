"""Equal bins (Shwartz-Ziv & Tishby 2017).

The plug-in estimate cannot exceed H(X) of the measured rows, which is log2 N on a sample of N distinct inputs. A
deterministic tanh network's true I(X;T) is constant, so binned compression measures clustering at the scale of the
grid (Goldfeld et al. 2019). Binned values may also violate the data-processing inequality.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

from ibrun.estimators.counting import Grid, grid_information
from ibrun.estimators.estimator import Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.models.activations import Activation
from ibrun.options.settings import setting

BINS = 30
MOST_BINS = 10**6


@dataclass(frozen=True, kw_only=True)
class Binning(Estimator):
    """T is the tuple of the bins that a layer's units fall in. Then I(X;T) = H(T), and I(T;Y) = H(Y) − H(Y|T)."""

    name: ClassVar[str] = "binning"
    exclusive_keys: ClassVar[tuple[str, ...]] = ("bins", "width")

    bins: int | None = setting(BINS, "intervals on [-1, 1]", between=(1, MOST_BINS))
    width: float | None = setting(None, "the width of a bin, in place of bins", between=(1e-9, 2.0))
    keep_prediction: bool = setting(True, "with over two classes, the output's cell includes the predicted class")

    def caption(self) -> str:
        return f"{self.bins} bins" if self.width is None else f"bins of width {self.width:g}"

    def grid(self, activation: Activation) -> Grid:
        """Lay out ``bins`` intervals on [−1, 1], or intervals of ``width`` with an edge at 0.

        The ends of a bounded range are closed. For unbounded units the grid goes on.
        """
        origin = -1.0 if self.width is None else 0.0
        scale = (self.bins or BINS) / 2 if self.width is None else 1 / self.width
        if not activation.bounded:
            return Grid(origin, scale, -math.inf, math.inf)

        lowest = math.floor((-1 - origin) * scale)
        highest = math.ceil((1 - origin) * scale) - 1
        return Grid(origin, scale, float(lowest), float(highest))

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        if self.keep_prediction:
            layer = layer.with_prediction()
        return grid_information(layer.block, layer.units, self.grid(layer.layer.activation), labels)
