"""Information theory on discrete tables, in bits: `from ibrun import theory; theory.entropy([0.5, 0.5])`."""

from ibrun.theory.bifurcations import critical_betas, first_critical_beta
from ibrun.theory.bottleneck import Curve, Solution, distance_to_curve, ib_branch, ib_curve, ib_solve
from ibrun.theory.generalisation import FiniteSampleCurve, classical_bound, finite_sample_curve, input_compression_bound
from ibrun.theory.information import (
    ConvergenceWarning,
    Violations,
    conditional_entropy,
    data_processing_violations,
    entropy,
    joint_entropy,
    js_divergence,
    kl_divergence,
    mutual_information,
)
from ibrun.theory.layer_fit import LayerFit, fit_beta
from ibrun.theory.moment_bound import MinimumInformation, minimum_information

__all__ = [
    "ConvergenceWarning",
    "Curve",
    "FiniteSampleCurve",
    "LayerFit",
    "MinimumInformation",
    "Solution",
    "Violations",
    "classical_bound",
    "conditional_entropy",
    "critical_betas",
    "data_processing_violations",
    "distance_to_curve",
    "entropy",
    "finite_sample_curve",
    "first_critical_beta",
    "fit_beta",
    "ib_branch",
    "ib_curve",
    "ib_solve",
    "input_compression_bound",
    "joint_entropy",
    "js_divergence",
    "kl_divergence",
    "minimum_information",
    "mutual_information",
]
