"""Bins that are equal before the nonlinearity (Saxe et al. 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ibrun.errors import UserError
from ibrun.estimators.binning import BINS, MOST_BINS
from ibrun.estimators.counting import edge_information
from ibrun.estimators.estimator import Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting

REACH = 50  # The bins cover pre-activations from −REACH to REACH.


@dataclass(frozen=True, kw_only=True)
class Preactivation(Estimator):
    """Bins whose edges are f(z), for equal steps of the pre-activation z. The softmax is binned in its log-odds."""

    name: ClassVar[str] = "preactivation"

    bins: int = setting(BINS, f"intervals of the pre-activation on [-{REACH}, {REACH}]", between=(1, MOST_BINS))

    def caption(self) -> str:
        return f"{self.bins} bins equal in the pre-activation"

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        for layer in layers:
            if layer.activation.function is None:
                raise UserError(
                    f"estimator=preactivation cannot tell the pre-activations of {layer.name} from its outputs. "
                    "Choose another estimator."
                )

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        function = layer.layer.activation.function
        assert function is not None
        edges = function(np.linspace(-REACH, REACH, self.bins + 1)).astype(np.float32)

        # Edges that float32 cannot tell from an end of the range are dropped, so that the ends are closed.
        inner = np.unique(edges)[1:-1]
        return edge_information(layer.with_prediction().values, [inner] * len(layer.block), labels)
