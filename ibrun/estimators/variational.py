"""Bounds on the information in T = h + N(0, σ²I) that hold at any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.gaussian_classes import MOST_DIRECTIONS
from ibrun.estimators.held_out_scores import CLOSE_DRAWS, Fold, score_fold
from ibrun.estimators.labels import Labels, class_probabilities
from ibrun.estimators.noisy_mixture import Floats, mixture_ratios
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting
from ibrun.seeding import stream
from ibrun.theory.information import entropy
from ibrun.threads import serial_blas

RELATIVE_VARIANCE = 1.0
FEWEST_ROWS = 4
MOST_ROWS = 40_000  # are scored; further rows would narrow the error by little
ENOUGH_ROWS = 1000  # fewer unseen rows are all kept for scoring, and so many training rows fit the models

# Squared distances are found as ‖a‖² + ‖b‖² − 2ab. These are the largest ‖a‖²/σ² for which each type is exact enough.
_PRECISIONS: tuple[tuple[type[np.floating[Any]], float], ...] = ((np.float32, 2e4), (np.float64, 1e13))
_FLOATS_AT_ONCE = 2**21
_EXACT_PAIRS = 2**22  # of draws and rows; a small distribution gets several draws for each row
_MOST_EXACT_DRAWS = 2**16


@dataclass(frozen=True, kw_only=True)
class Variational(Estimator):
    """A model r(t, y) is fitted on some rows, and scored on rows that neither it nor the network has seen.

        I(X;T) ≤ E log [N(t; h(x), σ²I) / r(t)]
        I(X;T) ≥ E log [N(t; h(x), σ²I) / avg_j N(t; h(x_j), σ²I)], over N rows with x among them; at most log2 N
        I(T;Y) ≥ H(Y) + E log r(y|t)

    Where the rows are the whole input distribution, the second line is the true value, and p(y|t) is known too.
    """

    name: ClassVar[str] = "variational"
    variables: ClassVar[dict[str, str]] = {
        "mi_xt": "upper bound on I(X;T)",
        "mi_ty": "lower bound on I(T;Y)",
        "mi_xt_lower": "lower bound on I(X;T)",
    }

    relative_variance: float | None = setting(
        RELATIVE_VARIANCE, "σ² of the added noise, over the layer's mean variance", between=(1e-6, 1e6)
    )
    variance: float | None = setting(None, "a fixed σ², in place of relative_variance", between=(1e-9, 1e18))
    facts: DataFacts = field(default=DataFacts(), metadata={"internal": True})

    @classmethod
    def settle(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Of ``variance`` and ``relative_variance``, the one that was set last holds."""
        given = [key for key, value in keys.items() if key in ("variance", "relative_variance") and value is not None]
        if not given:
            return keys | {"relative_variance": RELATIVE_VARIANCE}
        return keys | {"variance": None, "relative_variance": None} | {given[-1]: keys[given[-1]]}

    def for_data(self, facts: DataFacts) -> Estimator:
        return replace(self, facts=facts)

    @property
    def gives_bounds(self) -> bool:
        return self.facts.held_out and not self.facts.complete

    @property
    def has_ceiling(self) -> bool:
        return self.facts.complete

    def caption(self) -> str:
        if self.variance is None:
            noise = f"σ² = {self.relative_variance:g} × the layer's mean variance"
        else:
            noise = f"σ² = {self.variance:g}"

        if self.facts.complete:
            return f"true values under noise, {noise}"
        if self.facts.held_out:
            return f"variational bounds, {noise}"
        return f"variational estimates from training rows (not bounds), {noise}"

    def notes(self) -> list[str]:
        if self.facts.complete or self.facts.held_out:
            return []
        return [
            "Information is measured on training rows, so it is no bound, and counts what the networks memorise. "
            "For bounds, measure test rows: keep sample.fraction below 1, and leave measure.data=auto."
        ]

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        if rows < FEWEST_ROWS and not self.facts.complete:
            raise UserError(
                f"The variational bounds need at least {FEWEST_ROWS} rows, not {rows}. "
                "Measure more rows, or use estimator=binning."
            )

    @serial_blas()
    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        bits = np.full((len(self.variables), len(layer.block)), np.nan)
        if self.gives_bounds and not labels.unseen.any():  # the sample took a copy of every input
            return dict(zip(self.variables, bits, strict=True))

        rows, folds = self._arrange(labels)
        targets = class_probabilities(labels, rows)
        points, power = self._in_noise_units(layer.values.take(rows, axis=2))

        # Snapshots go together, as many as fit, in the type that their distances need. Any others stay NaN.
        floats_each = CLOSE_DRAWS * len(targets) * min(len(layer.units), MOST_DIRECTIONS)
        together = max(1, _FLOATS_AT_ONCE // floats_each)
        least_power = -math.inf
        for precision, most_power in _PRECISIONS:
            suited = np.flatnonzero((power > least_power) & (power <= most_power))
            least_power = most_power
            for start in range(0, len(suited), together):
                some = suited[start : start + together]
                part = points[some].astype(precision, copy=False)
                bits[:, some] = _true_values(part, targets) if self.facts.complete else _bounds(part, targets, folds)
        return dict(zip(self.variables, bits, strict=True))

    def _arrange(self, labels: Labels) -> tuple[NDArray[np.intp], list[Fold]]:
        """Choose the rows to use, in random order, and say which of them fit the models and which are scored."""
        order = stream(0, "variational rows").permutation(len(labels.order))
        if self.facts.complete:
            return order, []

        is_scored = labels.unseen[order] if self.facts.held_out else np.ones(len(order), bool)
        scored = order[is_scored][:MOST_ROWS]
        trained_on = order[~is_scored][:ENOUGH_ROWS]
        population = slice(len(scored))
        if len(trained_on) > len(scored):
            return np.r_[scored, trained_on], [Fold(slice(len(scored), None), population, population)]

        # Each half is scored by models of the other half.
        first = slice(len(scored) // 2)
        second = slice(len(scored) // 2, None)
        return scored, [Fold(first, second, population), Fold(second, first, population)]

    @np.errstate(all="ignore")  # values that are not finite give a power that is not
    def _in_noise_units(self, values: NDArray[np.float32]) -> tuple[Floats, Floats]:
        """Centre values (snapshot, unit, row) and divide them by σ, in place. Also return their mean ‖·‖²."""
        values -= values.mean(axis=2, keepdims=True, dtype=np.float64).astype(np.float32)
        unit_variances = np.einsum("sur,sur->su", values, values, dtype=np.float64) / values.shape[2]
        mean_variance = unit_variances.mean(axis=1)

        if self.variance is not None:
            variance = np.full(len(values), self.variance)
        else:  # a constant layer holds no information at any noise
            variance = np.where(mean_variance > 0, (self.relative_variance or RELATIVE_VARIANCE) * mean_variance, 1)
        values /= np.sqrt(variance).astype(np.float32)[:, None, None]
        return values, unit_variances.sum(axis=1) / variance


def _bounds(points: Floats, targets: NDArray[np.float32], folds: list[Fold]) -> list[Floats]:
    """Return the upper bound on I(X;T), the lower bound on I(T;Y) and the lower bound on I(X;T), in bits."""
    generator = stream(0, "variational noise")
    scores = [score_fold(points, targets, fold, generator) for fold in folds]
    upper, lower, label_score = np.mean(scores, axis=0) / math.log(2)

    # The rows' own H(Y) is too low on average, and so is safe in a lower bound.
    population = targets[:, folds[0].population]
    label_entropy = entropy(population.mean(axis=1, dtype=np.float64))

    # Monte Carlo error can put the bounds out of order. Lowering a lower bound keeps it one.
    upper = np.maximum(upper, 0)
    mi_ty = np.clip(label_entropy + label_score, 0, np.minimum(upper, label_entropy))
    return [upper, mi_ty, np.clip(lower, 0, np.minimum(upper, math.log2(population.shape[1])))]


def _true_values(points: Floats, targets: NDArray[np.float32]) -> list[Floats]:
    """Return I(X;T), I(T;Y) and I(X;T) again, in bits, where the rows are the whole input distribution."""
    rows = points.shape[2]
    copies = max(1, min(_EXACT_PAIRS // rows, _MOST_EXACT_DRAWS) // rows)
    drawn = np.tile(np.arange(rows), copies)[:_MOST_EXACT_DRAWS]
    noise = stream(0, "variational noise").standard_normal((points.shape[1], len(drawn)), np.float32)
    prior = targets.mean(axis=1, keepdims=True, dtype=np.float64)

    mi_xt = np.empty(len(points))
    mi_ty = np.empty(len(points))
    for snapshot, values in enumerate(points[:, None]):
        own = values.take(drawn, axis=2)
        (joint,) = mixture_ratios(values, targets / rows, own, own + noise)  # p(t, y) / p(t|x), as (class, draw)
        density = joint.sum(axis=0)
        mi_xt[snapshot] = -np.log2(np.maximum(density, 1 / rows)).mean()
        mi_ty[snapshot] = rel_entr(joint / density, prior).sum(axis=0).mean() / math.log(2)

    mi_xt = np.maximum(mi_xt, 0)
    return [mi_xt, np.clip(mi_ty, 0, mi_xt), mi_xt]
