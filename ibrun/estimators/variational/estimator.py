"""The variational estimator, which bounds the information in T = h(X) + N(0, σ²I) at any width of layer.

As the noise falls, a layer traces a curve from the origin of the information plane up to a plateau of I(T;Y). The curve
is measured at a grid of relative variances, which are σ² over the mean variance of the layer's units. One point of the
curve is reported. By default its noise is interpolated on the curve to keep 90% of the plateau, and the bounds are then
computed at that noise. Copying, rotating or scaling the units, or adding dead units, does not move the default point.

Each network has its own folds and draws, which are the same at every epoch, so measuring again repeats them exactly.
A soft label is replaced by one draw from it. A fixed σ² under 10⁻¹¹ of the layer's mean variance gives NaN.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels, class_probabilities, drawn_classes
from ibrun.estimators.variational.bounds import BoundsByName, SampleBounds, Standardised, TrueValues, standardise
from ibrun.estimators.variational.cross_fitting import MOST_ROWS, split_rows
from ibrun.estimators.variational.kernels import Floats
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting
from ibrun.seeding import stream
from ibrun.threads import serial_blas

KEEP = 0.9
FEWEST_ROWS = 4
LEAST_LOSS = 0.02  # This many bits of the plateau may always be lost, so that a useless layer lies at the origin.
_BYTES_FOR_EACH_VALUE = 32  # A layer is copied in float32 as it is scaled, rotated and given noise.

# Every layer is measured at these relative variances. The smallest stands for no noise.
NOISES = (1e4, 1e3, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_LAST_CLOSE_NOISE = 1e-3  # Down to this noise, the grid is fine enough for interpolation.

# Outside these relative variances, float32 cannot hold the distances between noisy points.
FINEST_NOISE = 1e-11
_COARSEST_NOISE = 1e12

# This function fits the models of one snapshot. The labels are already bound to it.
_Fit = Callable[[Standardised, np.random.Generator], SampleBounds | TrueValues]

_BOUNDS = {
    "mi_xt": "upper bound on I(X;T)",
    "mi_xt_error": "standard error of the upper bound on I(X;T)",
    "mi_xt_lower": "lower bound on I(X;T)",
    "mi_xt_lower_error": "standard error of the lower bound on I(X;T)",
    "mi_ty": "lower bound on I(T;Y)",
    "mi_ty_error": "standard error of the lower bound on I(T;Y)",
}


def measure_curve(
    bounds_at: Callable[[Floats], BoundsByName], inlier_variance: float, keep: float, point_noise: float | None
) -> dict[str, Any]:
    """Measure a layer's curve, its plateau and one point, and return the estimator's variables.

    Args:
        bounds_at: A function that gives the layer's bounds at some falling relative variances.
        inlier_variance: The share of the mean variance that remains without outliers. Outliers inflate every noise, so
            the grid of noises is extended downward by this factor.
        keep: The share of the plateau of I(T;Y) that the default point keeps.
        point_noise: The point's relative variance, or None for the default point.
    """
    further = np.array(NOISES) * inlier_variance
    requested = [] if point_noise is None else [min(point_noise, _COARSEST_NOISE)]
    noises = np.unique(np.r_[NOISES, further[further < _LAST_CLOSE_NOISE], requested])[::-1]
    curve = bounds_at(noises)
    plateau = float(curve["mi_ty"][-1])
    kept = plateau - max((1 - keep) * plateau, LEAST_LOSS)

    if point_noise is not None:
        point = {name: bits[noises == requested[0]][0] for name, bits in curve.items()}
    elif kept <= 0:  # The layer lies at the origin.
        point, point_noise = dict.fromkeys(curve, 0.0), math.nan
    else:
        point_noise = _noise_that_keeps(kept / plateau, curve["mi_ty"] / plateau, noises)
        point = {name: bits[0] for name, bits in bounds_at(np.array([point_noise])).items()}

    is_stored = np.isin(noises, NOISES)
    return {
        **point,
        "relative_variance": point_noise,
        "mi_ty_noiseless": plateau,
        "mi_ty_noiseless_error": curve["mi_ty_error"][-1],
        **{f"curve_{name}": bits[is_stored] for name, bits in curve.items()},
    }


def _no_information(noises: Floats) -> BoundsByName:
    """Return the bounds of a layer that is the same for every row."""
    return dict.fromkeys(_BOUNDS, np.zeros(len(noises)))


def _noise_that_keeps(share: float, shares: Floats, noises: Floats) -> float:
    """Interpolate the noise at which this share of the plateau is kept, given the rising ``shares`` at the noises.

    I(T;Y) is proportional to 1/σ² under a large noise, and its loss is proportional to σ² under a small noise. So the
    share's log-odds are nearly linear in log σ².
    """
    from scipy.interpolate import pchip_interpolate  # This module is slow to import, and few commands need it.

    if shares[0] >= share:
        return float(noises[0])
    log_odds, first = np.unique(logit(np.clip(shares, share / 100, 1 - (1 - share) / 100)), return_index=True)
    first[0] = first[1] - 1  # Of the noises that keep almost nothing, take the smallest.
    return math.exp(pchip_interpolate(log_odds, np.log(noises[first]), logit(share)))


@dataclass(frozen=True, kw_only=True)
class Variational(Estimator):
    """Barber–Agakov and InfoNCE bounds on a sample, or the true values on a whole input distribution.

    ``mi_xt`` and ``mi_ty`` are one point of the layer's curve, chosen by ``keep``, ``relative_variance`` or
    ``variance``. Each layer gets its own noise, which the next layer does not see, so a later layer may hold more
    information than an earlier layer.
    """

    name: ClassVar[str] = "variational"
    variables: ClassVar[dict[str, str]] = {
        **_BOUNDS,
        "mi_ty_noiseless": "lower bound on I(T;Y) without noise",
        "mi_ty_noiseless_error": "standard error of the lower bound on I(T;Y) without noise",
        "relative_variance": "σ² of the noise in mi_xt and mi_ty, over the layer's mean variance",
        **{f"curve_{name}": f"{meaning}, at each noise" for name, meaning in _BOUNDS.items()},
    }
    noises: ClassVar[tuple[float, ...]] = NOISES
    exclusive_keys: ClassVar[tuple[str, ...]] = ("keep", "relative_variance", "variance")

    keep: float | None = setting(
        KEEP, "the share of a layer's noiseless I(T;Y) that the added noise leaves", between=(0.01, 0.99)
    )
    relative_variance: float | None = setting(
        None, "σ² of the added noise over the layer's mean variance, in place of keep", between=(1e-6, 1e6)
    )
    variance: float | None = setting(None, "a fixed σ², in place of keep", between=(1e-9, 1e18))
    facts: DataFacts = field(default=DataFacts(), metadata={"internal": True})

    def for_data(self, facts: DataFacts) -> Estimator:
        return replace(self, facts=facts)

    @property
    def gives_bounds(self) -> bool:
        return self.facts.held_out and not self.facts.complete

    @property
    def has_ceiling(self) -> bool:
        return self.facts.complete

    def caption(self) -> str:
        if self.variance is not None:
            noise = f"σ² = {self.variance:g}"
        elif self.relative_variance is not None:
            noise = f"σ² = {self.relative_variance:g} × the layer's mean variance"
        else:
            noise = f"σ² keeps {100 * (self.keep or KEEP):g}% of each layer's I(T;Y)"

        if self.facts.complete:
            return f"true values under noise, {noise}"
        if self.facts.held_out:
            return f"variational bounds, {noise}"
        return f"variational estimates from training rows (not bounds), {noise}"

    def notes(self) -> list[str]:
        if self.facts.complete or self.facts.held_out:
            return []
        return [
            "Information is measured on training rows, so it is not a bound, and counts what the networks memorise. "
            "For bounds, measure test rows: keep sample.fraction below 1, and leave measure.data=auto."
        ]

    def memory(self, layers: Sequence[MeasuredLayer], rows: int) -> float:
        widest = max(layer.units for layer in layers)
        return _BYTES_FOR_EACH_VALUE * widest * min(rows, MOST_ROWS)

    def check(self, layers: Sequence[MeasuredLayer], rows: int) -> None:
        if rows < FEWEST_ROWS and not self.facts.complete:
            raise UserError(
                f"The variational bounds need at least {FEWEST_ROWS} rows, not {rows}. "
                "Measure more rows, or use estimator=binning."
            )

    @serial_blas()
    def estimate(self, layer: LayerValues, labels: Labels) -> Estimate:
        # Choose the rows. The choice depends on the network's seed alone, so it is the same at every epoch.
        generator = stream(labels.seed, "variational rows")
        fit: _Fit
        if self.facts.complete:
            rows = generator.permutation(len(labels.order))
            fit = partial(TrueValues, class_probabilities(labels)[rows].T)
        else:
            is_scored = labels.unseen if self.gives_bounds else np.ones(len(labels.order), bool)
            split = split_rows(labels.groups, is_scored, generator)
            if split is None:
                return self.over_snapshots(layer.values, lambda _: {})
            rows = split.rows
            fit = partial(SampleBounds, drawn_classes(labels, generator)[rows], split)

        snapshots = (values.take(rows, axis=1) for values in layer.values)
        return self.over_snapshots(snapshots, lambda values: self._estimate_one(values, fit, labels.seed))

    def _estimate_one(self, values: Floats, fit: _Fit, seed: int) -> dict[str, Any]:
        """Measure finite activations (unit, row). Return nothing if the noise is too small for float32."""
        scaled = standardise(values)
        noise = self.relative_variance
        if self.variance is not None:
            noise = self.variance / scaled.mean_variance if scaled.mean_variance else 1
        if noise is not None and noise < FINEST_NOISE * scaled.inlier_variance:
            return {}

        # The draws of the noise are the same at every epoch, so that a layer's path does not jitter.
        bounds_at = fit(scaled, stream(seed, "variational noise")).at if scaled.mean_variance else _no_information
        return measure_curve(bounds_at, scaled.inlier_variance, self.keep or KEEP, noise)
