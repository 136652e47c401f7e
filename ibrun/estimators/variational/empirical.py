"""The information of a noisy layer whose input is uniform on N given rows, by Monte Carlo.

    I(X;T) = E log [N(t; h(x), σ²I) / avg_j N(t; h(x_j), σ²I)]

If the rows are the whole input distribution, this is the true value. If they are a sample, it is the InfoNCE lower
bound with the true conditional as its critic (Poole et al. 2019), which cannot pass log N.
"""

import numpy as np
from numpy.typing import NDArray

from ibrun.estimators.variational.kernels import Floats, add_offset_products, exp
from ibrun.simd.compiling import compiled

_DRAWS_AT_ONCE = 128  # so many stay in the processor's cache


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
    """Sum exp(−a·z/σ − ‖a‖²/2σ²) over the centres, where a is a point less a centre and z is the point's draw."""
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
            if total == 0:  # terms that have vanished stay 0 at every smaller noise
                break

            for weight_set in range(weights.shape[1]):
                weight = weights[row, weight_set]
                if weight > 0:
                    for draw in range(count):
                        sums[noise, weight_set, draw] += weight * terms[draw]
    return sums
