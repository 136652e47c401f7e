"""Adaptive bins (Chelombiev, Houghton & O'Donnell 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.binning import BINS, MOST_BINS
from ibrun.estimators.counting import edge_information
from ibrun.estimators.estimator import Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.options.settings import setting


@dataclass(frozen=True, kw_only=True)
class Adaptive(Estimator):
    """Bins that each hold an equal share of a layer's distinct values.

    The layer's units share their edges, which are found anew for each snapshot.
    """

    name: ClassVar[str] = "adaptive"

    bins: int = setting(BINS, "the number of bins", between=(1, MOST_BINS))

    def caption(self) -> str:
        return f"{self.bins} adaptive bins"

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        edges = [_quantile_edges(values, self.bins) for values in layer.values]
        return edge_information(layer.with_prediction().values, edges, labels)


def _quantile_edges(values: NDArray[np.float32], bins: int) -> NDArray[np.float32]:
    """Return the inner edges that divide the distinct values into equal shares."""
    ordered = np.sort(values, axis=None)
    distinct = ordered[np.r_[True, ordered[1:] != ordered[:-1]]]
    return distinct[np.arange(1, bins) * len(distinct) // bins]
