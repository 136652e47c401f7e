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
        edges = [self._edges(values) for values in layer.values]
        return edge_information(layer.with_prediction().values, edges, labels)

    def _edges(self, values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the inner edges for one snapshot."""
        ordered = np.sort(values, axis=None)
        is_new = np.r_[True, ordered[1:] != ordered[:-1]]
        distinct = ordered[is_new]
        return distinct[np.arange(1, self.bins) * len(distinct) // self.bins]
