"""A multivariate Student's t. Its heavy tail limits what a row far from all the fitted ones adds to the upper bound."""

import math

import numpy as np

from ibrun.estimators.variational.kernels import Floats, log_normalisers, squared_distances

DEGREES_OF_FREEDOM = 4


def student_log_density(points: Floats, draws: Floats, variances: Floats, noises: Floats) -> Floats:
    """Evaluate the t with mean 0 and squared scales ``variances`` + σ² at points + σ·draws, as (noise, row)."""
    half_freedom = DEGREES_OF_FREEDOM / 2
    power = half_freedom + len(points) / 2
    constant = math.lgamma(power) - math.lgamma(half_freedom) - len(points) / 2 * math.log(half_freedom)

    log_peaks = (constant + log_normalisers(variances, noises)).astype(np.float32)
    distances = squared_distances(points, draws, variances, noises)
    return log_peaks[:, None] - power * np.log(1 + distances / DEGREES_OF_FREEDOM)
