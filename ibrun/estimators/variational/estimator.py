"""Bounds on the information in T = h + N(0, σ²I) that hold at any width."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, Estimate, Estimator, LayerValues
from ibrun.estimators.labels import Labels, class_probabilities, drawn_classes
from ibrun.estimators.variational.bounds import Bounds, SampleBounds, TrueValues, no_information
from ibrun.estimators.variational.folds import MOST_ROWS, split_rows
from ibrun.estimators.variational.kernels import Floats, squared_lengths
from ibrun.models.model import MeasuredLayer
from ibrun.options.settings import setting
from ibrun.seeding import stream
from ibrun.threads import serial_blas

# A layer's curve through the information plane as the noise falls, and the one point on it that is reported.

# The relative variances at which every layer is measured. The smallest stands for no noise.
NOISES = (1e4, 1e3, 100, 30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 0.003, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
_LAST_CLOSE_NOISE = 1e-3  # down to this one, they are close enough to interpolate between

LEAST_LOSS = 0.02  # bits of the plateau that may always be lost, so that chance does not decide a useless layer's point
OUTLIER_RATIO = 4  # an outlier lies this many times as far from the mean as the 99th percentile of the rows

# Outside these relative variances, float32 cannot hold the distances between noisy points.
FINEST_NOISE = 1e-11
_COARSEST_NOISE = 1e12
_LEAST_INLIER_VARIANCE = 1e-20


class Standardised(NamedTuple):
    """A layer that is centred, and scaled to a mean variance of 1. A noise's σ² is then its relative variance."""

    points: Floats  # (unit, row)
    mean_variance: float  # before the scaling
    is_outlier: NDArray[np.bool_]
    inlier_variance: float  # the mean variance without the outliers, after the scaling


class Curve(NamedTuple):
    """All that is measured of one layer."""

    ladder: Bounds  # at each of NOISES
    plateau: Bounds  # at the smallest noise
    point: Bounds
    point_noise: float  # a relative variance, or NaN if the point is the origin


def standardise(values: Floats) -> Standardised:
    """Centre and scale finite values (unit, row), and find the outliers among the rows."""
    units, rows = values.shape
    largest = max(float(values.max()), -float(values.min()))
    exponent = math.frexp(largest)[1]
    points = np.ldexp(values, -exponent)  # a power of two brings any values into range without rounding them

    squares = squared_lengths(points - points.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32))
    variance = float(squares.mean(dtype=np.float64)) / units
    usual = int(0.99 * (rows - 1))
    is_outlier = squares > OUTLIER_RATIO**2 * np.partition(squares, usual)[usual]

    # An outlier shifts the mean, and subtracting that would round away the differences between the other rows.
    inliers = points[:, ~is_outlier] if is_outlier.any() else points
    centre = inliers.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    inlier_variance = 1.0
    if is_outlier.any():
        inlier_variance = float(np.square(inliers - centre, dtype=np.float64).mean()) / variance
    if inlier_variance == 0:  # the rare rows are all that there is to measure
        is_outlier[:] = False
        inlier_variance = 1.0

    points -= centre
    points /= np.float32(math.sqrt(variance) or 1)
    mean_variance = math.ldexp(variance, 2 * exponent)
    return Standardised(points, mean_variance, is_outlier, max(inlier_variance, _LEAST_INLIER_VARIANCE))


def measure_curve(
    bounds_at: Callable[[Floats], Bounds], inlier_variance: float, keep: float, point_noise: float | None
) -> Curve:
    """Measure a layer along the ladder of noises, and at one point.

    Args:
        bounds_at: Gives the layer's bounds at some falling relative variances.
        inlier_variance: That of ``Standardised``. Outliers raise every noise, so the ladder goes on this much further.
        keep: The share of the plateau of I(T;Y) that the default point keeps.
        point_noise: The point's relative variance, or None for the default point.
    """
    stored = np.array(NOISES)
    further = stored * inlier_variance
    further = further[further < _LAST_CLOSE_NOISE]
    typed = [] if point_noise is None else [min(point_noise, _COARSEST_NOISE)]
    noises = np.unique(np.r_[stored, further, typed])[::-1]

    bounds = np.array(bounds_at(noises))  # (variable, noise)
    ladder = Bounds(*bounds[:, np.isin(noises, stored)])
    plateau = Bounds(*bounds[:, -1])
    if point_noise is not None:
        return Curve(ladder, plateau, Bounds(*bounds[:, noises == typed[0]][:, 0]), point_noise)

    top = float(plateau.mi_ty)
    kept = top - max((1 - keep) * top, LEAST_LOSS)
    if kept <= 0:
        return Curve(ladder, plateau, Bounds(*np.zeros(len(bounds))), math.nan)
    noise = _noise_that_keeps(kept / top, Bounds(*bounds).mi_ty / top, noises)
    return Curve(ladder, plateau, Bounds(*np.array(bounds_at(np.array([noise])))[:, 0]), noise)


def _noise_that_keeps(share: float, shares: Floats, noises: Floats) -> float:
    """Interpolate the noise at which this share of the plateau is kept, given the rising ``shares`` at the noises.

    I(T;Y) is proportional to 1/σ² under a large noise, and its loss to σ² under a small one. So the share's log-odds
    are nearly linear in log σ².
    """
    from scipy.interpolate import pchip_interpolate  # which is slow to import, and most commands do not need it

    if shares[0] >= share:
        return float(noises[0])
    log_odds, first = np.unique(logit(np.clip(shares, share / 100, 1 - (1 - share) / 100)), return_index=True)
    first[0] = first[1] - 1  # of the noises that keep next to nothing, take the smallest
    return math.exp(pchip_interpolate(log_odds, np.log(noises[first]), logit(share)))


KEEP = 0.9
FEWEST_ROWS = 4
_BYTES_FOR_EACH_VALUE = 32  # of one layer: its copies in float32 as it is scaled, rotated and given noise
_NOISE_KEYS = ("keep", "relative_variance", "variance")

_BOUNDS = {
    "mi_xt": "upper bound on I(X;T)",
    "mi_xt_error": "standard error of the upper bound on I(X;T)",
    "mi_xt_lower": "lower bound on I(X;T)",
    "mi_xt_lower_error": "standard error of the lower bound on I(X;T)",
    "mi_ty": "lower bound on I(T;Y)",
    "mi_ty_error": "standard error of the lower bound on I(T;Y)",
}


@dataclass(frozen=True, kw_only=True)
class Variational(Estimator):
    """Adds Gaussian noise to a layer, and bounds its information at each noise of a ladder.

    As the noise falls, the layer traces a curve from the origin of the plane up to a plateau of I(T;Y). ``mi_xt`` and
    ``mi_ty`` are one point of that curve: by default, the one that keeps 90% of the plateau.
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

    keep: float | None = setting(
        KEEP, "the share of a layer's noiseless I(T;Y) that the added noise leaves", between=(0.01, 0.99)
    )
    relative_variance: float | None = setting(
        None, "σ² of the added noise over the layer's mean variance, in place of keep", between=(1e-6, 1e6)
    )
    variance: float | None = setting(None, "a fixed σ², in place of keep", between=(1e-9, 1e18))
    facts: DataFacts = field(default=DataFacts(), metadata={"internal": True})

    @classmethod
    def settle(cls, keys: dict[str, Any]) -> dict[str, Any]:
        """Of ``keep``, ``relative_variance`` and ``variance``, the one that was set last holds."""
        given = [key for key, value in keys.items() if key in _NOISE_KEYS and value is not None]
        if not given:
            return keys | {"keep": KEEP}
        return keys | dict.fromkeys(_NOISE_KEYS) | {given[-1]: keys[given[-1]]}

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
            "Information is measured on training rows, so it is no bound, and counts what the networks memorise. "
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
        snapshots = len(layer.block)
        found = {name: np.full((snapshots, *self.shape_of(name)), np.nan) for name in self.variables}

        # Choose the rows. The choice depends on the network's seed alone, so it is the same at every epoch.
        is_scored = labels.unseen if self.gives_bounds else np.ones(len(labels.order), bool)
        generator = stream(labels.seed, "variational rows")
        if self.facts.complete:
            rows = generator.permutation(len(labels.order))
            targets = class_probabilities(labels)[rows].T
        else:
            split = split_rows(labels.groups, is_scored, generator)
            if split is None:
                return found
            rows = split.rows
            classes = drawn_classes(labels, generator)[rows]

        for snapshot, values in enumerate(layer.values):
            values = values.take(rows, axis=1)
            if not np.isfinite(values).all():
                continue
            scaled = standardise(values)
            noise = self._typed_noise(scaled)
            if noise is not None and noise < FINEST_NOISE * scaled.inlier_variance:
                continue

            # The draws of the noise are the same at every epoch too, so that a layer's path does not jitter.
            generator = stream(labels.seed, "variational noise")
            bounds_at: Callable[[Floats], Bounds]
            if not scaled.mean_variance:
                bounds_at = no_information
            elif self.facts.complete:
                bounds_at = TrueValues(scaled.points, targets, generator).at
            else:
                assert split is not None
                bounds_at = SampleBounds(scaled.points, classes, scaled.is_outlier, split, generator).at

            curve = measure_curve(bounds_at, scaled.inlier_variance, self.keep or KEEP, noise)
            for name, bits in _as_variables(curve).items():
                found[name][snapshot] = bits
        return found

    def _typed_noise(self, layer: Standardised) -> float | None:
        """Return the relative variance that the user asked for, or None for the default point."""
        if self.variance is None:
            return self.relative_variance
        return self.variance / layer.mean_variance if layer.mean_variance else 1  # a constant layer has no scale


def _as_variables(curve: Curve) -> dict[str, Any]:
    """Name a curve's numbers as results store them."""
    return {
        **curve.point._asdict(),
        "mi_ty_noiseless": curve.plateau.mi_ty,
        "mi_ty_noiseless_error": curve.plateau.mi_ty_error,
        "relative_variance": curve.point_noise,
        **{f"curve_{name}": bits for name, bits in zip(Bounds._fields, curve.ladder, strict=True)},
    }
