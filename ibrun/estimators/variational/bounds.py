"""One layer's bounds at any noises, with their standard errors (Barber & Agakov 2003; Poole et al. 2019).

    I(X;T) ≤ E log [N(t; h(x), σ²I) / r(t)]                        Barber–Agakov, ``mi_xt``
    I(X;T) ≥ E log [N(t; h(x), σ²I) / avg_j N(t; h(x_j), σ²I)]     InfoNCE, ``mi_xt_lower``
    I(T;Y) ≥ H(Y) + E log r(y|t)                                   Barber–Agakov, ``mi_ty``

The Barber–Agakov bounds draw one noise for every row, and use the models r of ``cross_fitting.py``. InfoNCE has the
true conditional as its critic, and averages over N rows that include x, so it cannot exceed log N. It draws noise for
at least 512 rows, and uses up to 256 leading components. If the rows are the whole input distribution, InfoNCE is the
true I(X;T), and p(y|t) is known.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from ibrun.estimators.variational.cross_fitting import FoldModels, FoldSplit, mean_and_error
from ibrun.estimators.variational.densities import LEADING_COMPONENTS, leading_subspace
from ibrun.estimators.variational.kernels import Floats, add_offset_products, exp, squared_lengths
from ibrun.simd.compiling import compiled
from ibrun.theory.information import LN2

BoundsByName = dict[str, Floats]  # Each bound and each standard error has a value in bits for each noise.

OUTLIER_RATIO = 4  # An outlier lies this many times as far from the mean as the 99th percentile of the rows.
_LEAST_INLIER_VARIANCE = 1e-20

# The sums over all rows are the slowest part, so only some of the rows get a draw of noise for those sums.
_PAIRS = 2**22  # draws times rows
_FEWEST_DRAWS = 512
_MOST_DRAWS = 2**16
_SPARE_BITS = 6  # InfoNCE loses about 0.01 bits if it averages over 2^(I(X;T) + 6) rows.
_DRAWS_AT_ONCE = 128  # This many draws stay in the processor's cache.


class Standardised(NamedTuple):
    """A layer that is centred, and scaled to a mean variance of 1. A noise's σ² is then its relative variance."""

    points: Floats  # (unit, row)
    mean_variance: float  # the units' mean variance before the scaling
    is_outlier: NDArray[np.bool_]
    inlier_variance: float  # the mean variance without the outliers, after the scaling


def standardise(values: Floats) -> Standardised:
    """Centre and scale finite values (unit, row), and find the outliers among the rows."""
    units, rows = values.shape
    largest = max(float(values.max()), -float(values.min()))

    # A power of two brings any values into range without rounding them. That power may itself need float64.
    exponent = math.frexp(largest)[1]
    points = np.multiply(values, 2.0**-exponent, dtype=np.float64, out=np.empty_like(values))

    squares = squared_lengths(points - points.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32))
    variance = float(squares.mean(dtype=np.float64)) / units
    usual = int(0.99 * (rows - 1))
    is_outlier = squares > OUTLIER_RATIO**2 * np.partition(squares, usual)[usual]

    # An outlier shifts the mean, and subtracting that mean would round away the differences between the other rows.
    inliers = points[:, ~is_outlier] if is_outlier.any() else points
    centre = inliers.mean(axis=1, keepdims=True, dtype=np.float64).astype(np.float32)
    inlier_variance = 1.0
    if is_outlier.any():
        inlier_variance = float(np.square(inliers - centre, dtype=np.float64).mean()) / variance
    if inlier_variance == 0:  # Only the outliers vary, so they count as ordinary rows.
        is_outlier[:] = False
        inlier_variance = 1.0

    points -= centre
    points /= np.float32(math.sqrt(variance) or 1)
    mean_variance = math.ldexp(variance, 2 * exponent)
    return Standardised(points, mean_variance, is_outlier, max(inlier_variance, _LEAST_INLIER_VARIANCE))


class SampleBounds:
    """Bounds on a layer's information about the population that its rows were drawn from."""

    def __init__(
        self, classes: NDArray[np.int64], split: FoldSplit, layer: Standardised, generator: np.random.Generator
    ) -> None:
        """Fit the models. The classes and the layer's rows are in the order of ``split.rows``."""
        self.groups = split.groups
        rows = len(split.groups)

        # The plug-in H(Y) of the scored rows is biased downward, and so is safe in a lower bound.
        frequencies = np.bincount(classes[:rows]) / rows
        self.surprisals = -np.log(frequencies[classes[:rows]]).astype(np.float32)

        # InfoNCE takes the rows in random order, and draws noise for the first rows.
        order = generator.permutation(rows)
        self.drawn = np.arange(min(rows, max(_PAIRS // rows, _FEWEST_DRAWS)))
        order[self.drawn] = np.sort(order[self.drawn])  # Sorting keeps the rows of a group together.
        self.drawn_groups = split.groups[order[self.drawn]]

        # A projection holds no more information than the layer, so a lower bound may use the leading components.
        leading = layer.points
        if len(leading) > LEADING_COMPONENTS:
            leading = leading_subspace(leading).T @ leading
        self.candidates = leading.take(order, axis=1)

        # Each part has its own stream, so that the number of units does not shift the other parts' draws.
        own_stream, *fold_streams = generator.spawn(1 + len(split.folds))
        self.draws = own_stream.standard_normal((len(leading), len(self.drawn)), np.float32)
        self.folds = [
            FoldModels(layer.points, classes, layer.is_outlier, fold, fold_stream)
            for fold, fold_stream in zip(split.folds, fold_streams, strict=True)
        ]

    def at(self, noises: Floats) -> BoundsByName:
        """Bound the information at these falling variances of the noise."""
        upper_terms, label_terms = np.concatenate([fold.score(noises) for fold in self.folds], axis=2)
        upper, upper_error = _in_bits(upper_terms, self.groups)
        label, label_error = _in_bits(self.surprisals + label_terms, self.groups)

        # InfoNCE is a lower bound with any number of rows, and few are enough under a large noise.
        rows = len(self.groups)
        enough = 2 ** np.minimum(upper + _SPARE_BITS, 30)
        counts = np.clip(enough, len(self.drawn), rows).astype(np.int64)
        sums = density_ratios(self.candidates, np.ones((1, rows)), self.drawn, self.draws, noises, counts)
        lower, lower_error = _in_bits(np.log(counts[:, None] / np.maximum(sums[:, 0], 1)), self.drawn_groups)

        # Sampling error can put the bounds out of order. A lower bound stays valid when it is lowered.
        upper = np.maximum(upper, 0)
        lower = np.clip(lower, 0, upper)
        label = np.clip(label, 0, upper)
        label = np.minimum.accumulate(label[::-1])[::-1]  # More noise never increases I(T;Y).
        return {
            "mi_xt": upper,
            "mi_xt_error": upper_error,
            "mi_xt_lower": lower,
            "mi_xt_lower_error": lower_error,
            "mi_ty": label,
            "mi_ty_error": label_error,
        }


class TrueValues:
    """A layer's information where the rows are the whole input distribution. Its only error is Monte Carlo error."""

    def __init__(self, targets: Floats, layer: Standardised, generator: np.random.Generator) -> None:
        """Draw noise for a layer whose rows are in random order, with labels p(y|x) as (class, row)."""
        units, rows = layer.points.shape
        self.points = layer.points
        self.targets = targets
        count = min(max(_PAIRS // rows, _FEWEST_DRAWS), _MOST_DRAWS)
        if count > rows:  # Every row gets the same number of draws.
            count -= count % rows
        self.drawn = np.arange(count) % rows
        self.draws = generator.standard_normal((units, count), np.float32)

    def at(self, noises: Floats) -> BoundsByName:
        """Compute the information at these falling variances of the noise."""
        rows = self.points.shape[1]
        counts = np.full(len(noises), rows)
        joint = density_ratios(self.points, self.targets, self.drawn, self.draws, noises, counts)
        total = joint.sum(axis=1)
        each_draw = np.arange(len(self.drawn))
        mi_xt, mi_xt_error = _in_bits(np.log(rows / np.maximum(total, 1)), each_draw)

        # I(T;Y) = H(Y) − H(Y|T), and H(Y) is known.
        prior = self.targets.mean(axis=1, dtype=np.float64)
        label_entropy = -rel_entr(prior, 1).sum()
        mi_ty, mi_ty_error = _in_bits(label_entropy + rel_entr(joint / total[:, None], 1).sum(axis=1), each_draw)

        mi_xt = np.maximum(mi_xt, 0)
        return {
            "mi_xt": mi_xt,
            "mi_xt_error": mi_xt_error,
            "mi_xt_lower": mi_xt,
            "mi_xt_lower_error": mi_xt_error,
            "mi_ty": np.clip(mi_ty, 0, mi_xt),
            "mi_ty_error": mi_ty_error,
        }


def _in_bits(terms: Floats, groups: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Return the mean of terms (noise, row) that are in nats, and its standard error, in bits."""
    mean, error = mean_and_error(terms, groups)
    return mean / LN2, error / LN2


def density_ratios(
    points: Floats, weights: Floats, drawn: NDArray[np.intp], draws: Floats, noises: Floats, rows: NDArray[np.int64]
) -> Floats:
    """Compute Σ_j w_j·N(t; h_j, σ²I) / N(t; h, σ²I) at noisy points t = h + σz, for several sets of weights.

    Args:
        points: The noiseless points h_j, as (unit, row).
        weights: The sets of weights w_j, as (set, row).
        drawn: The row whose point is h, for each draw.
        draws: Standard normal numbers z, as (unit, draw).
        noises: The variances σ², which must be falling.
        rows: For each noise, the number of leading rows that the sum takes.

    Returns:
        The sums, as (noise, set, draw).
    """
    centres = np.ascontiguousarray(points[:, : rows.max()].T)
    inverse_deviations = (noises**-0.5).astype(np.float32)
    weights = np.ascontiguousarray(weights.T, np.float32)

    sums = []
    for start in range(0, len(drawn), _DRAWS_AT_ONCE):
        block = slice(start, start + _DRAWS_AT_ONCE)
        own_points = points.take(drawn[block], axis=1)
        own_draws = np.ascontiguousarray(draws[:, block])
        sums.append(_sum_terms(own_points, own_draws, centres, weights, inverse_deviations, rows))
    return np.concatenate(sums, axis=2, dtype=np.float64)


@compiled(fastmath=True)
def _sum_terms(
    points: Floats, draws: Floats, centres: Floats, weights: Floats, inverse_deviations: Floats, rows: NDArray[np.int64]
) -> Floats:
    """Sum exp(−a·z/σ − ‖a‖²/2σ²) over the centres, where a is a point minus a centre and z is the point's draw."""
    count = points.shape[1]
    sums = np.zeros((len(inverse_deviations), weights.shape[1], count), np.float32)
    squares = np.empty(count, np.float32)
    products = np.empty(count, np.float32)
    terms = np.empty(count, np.float32)

    for row, centre in enumerate(centres):
        for draw in range(count):
            squares[draw] = 0
            products[draw] = 0
        add_offset_products(points, draws, centre, squares, products)
        for noise, inverse in enumerate(inverse_deviations):
            if row >= rows[noise]:
                continue
            half_inverse = np.float32(0.5) * inverse
            total = np.float32(0)
            for draw in range(count):
                terms[draw] = exp(-inverse * (products[draw] + half_inverse * squares[draw]))
                total += terms[draw]
            if total == 0:  # Terms that have vanished stay 0 at every smaller noise.
                break

            for weight_set in range(weights.shape[1]):
                weight = weights[row, weight_set]
                if weight > 0:
                    for draw in range(count):
                        sums[noise, weight_set, draw] += weight * terms[draw]
    return sums
