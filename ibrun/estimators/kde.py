"""Kernel bounds on the information in T = h + N(0, σ²I) (Kolchinsky & Tracey 2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.kernel_sums import kernel_sums
from ibrun.estimators.labels import Labels
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting

VARIANCE = 0.001  # Saxe et al.'s for the 12-bit task
IMAGE_VARIANCE = 0.1  # and theirs for MNIST
MOST_ROWS = 200_000  # the time grows with the square of the rows
_NEGLIGIBLE = 1e-12  # of the largest weight


@dataclass(frozen=True, kw_only=True)
class KernelBounds(Estimator):
    """With U(c) = −avg_i log2 avg_j exp(−‖h_i − h_j‖²/(cσ²)), the bounds are U(8) ≤ I(X;T) ≤ U(2).

    For each of them I(T;Y) ≈ U(all rows) − Σ_y p(y)·U(rows of class y), which is an estimate and no bound.
    """

    name: ClassVar[str] = "kde"
    variables: ClassVar[dict[str, str]] = Estimator.variables | {
        "mi_xt_lower": "lower kernel bound on I(X;T); mi_xt is the upper",
        "mi_ty_lower": "I(T;Y) from the lower kernel bound",
    }

    variance: float | None = setting(
        None,
        f"a fixed σ² for the added noise; for kde, null is {IMAGE_VARIANCE} on images and else {VARIANCE}",
        between=(1e-18, 1e18),
    )

    def for_data(self, facts: DataFacts) -> Estimator:
        if self.variance is not None:
            return self
        return replace(self, variance=IMAGE_VARIANCE if facts.images else VARIANCE)

    def caption(self) -> str:
        return f"kernel upper bound, σ² = {self.variance or VARIANCE:g}"

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        if rows > MOST_ROWS:
            raise UserError(
                f"estimator=kde takes at most {MOST_ROWS:,} rows, not {rows:,}. "
                "Use measure.data=test with a larger sample.fraction."
            )

    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        rows = len(labels.order)
        classes = _class_weights(labels)
        mi_xt = np.full((len(layer.block), 2), np.nan)  # (snapshot, lower and upper)
        mi_ty = mi_xt.copy()
        for snapshot, points in enumerate(layer.values):
            if not np.isfinite(points).all():
                continue
            mi_xt[snapshot] = self._bounds(points, np.ones(rows), layer.device)
            mi_ty[snapshot] = mi_xt[snapshot]
            for members, weights in classes:
                mi_ty[snapshot] -= weights.sum() / rows * self._bounds(points[:, members], weights, layer.device)
        return {"mi_xt_lower": mi_xt[:, 0], "mi_xt": mi_xt[:, 1], "mi_ty_lower": mi_ty[:, 0], "mi_ty": mi_ty[:, 1]}

    def _bounds(self, points: NDArray[np.float32], weights: NDArray[np.float64], device: str) -> NDArray[np.float64]:
        """Return (U(8), U(2)) in bits, for points (unit, point) of these weights."""
        present = weights > _NEGLIGIBLE * weights.max()
        weights = weights[present] / weights.max()
        scale = 1 / (8 * (self.variance or VARIANCE))
        sums = kernel_sums(points[:, present], weights.astype(np.float32), scale, device)
        return -(np.log2(sums / weights.sum()) * weights).sum(axis=1) / weights.sum()


def _class_weights(labels: Labels) -> list[tuple[NDArray[np.uint32], NDArray[np.float64]]]:
    """Return the rows of each class that occurs, with p(y|x) for each of them."""
    if len(labels.soft):
        return [(labels.order, weights[labels.order]) for weights in labels.soft.T if weights.any()]
    classes = np.split(labels.order, labels.edges[1:-1])
    return [(members, np.ones(len(members))) for members in classes if len(members)]
