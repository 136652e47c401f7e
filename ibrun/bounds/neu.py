"""Neu et al.'s bound for plain SGD, with its three terms apart."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.bounds.formulas import neu_trajectory_term
from ibrun.bounds.trajectory import Trajectories
from ibrun.bounds.trials import Measured, Sampler, Trial, over_networks, root_mean
from ibrun.training.optimizers.sgd import SGD


def _trajectories(sampler: Sampler) -> list[Trajectories]:
    """Return the training for each sample size. One training serves every sigma, as only the analysis has noise."""
    sigmas = tuple(sorted(sampler.bounds.sigmas))
    optimizer = sampler.task.optimizer
    assert isinstance(optimizer, SGD)  # the part is refused for anything else
    return [Trajectories(sampler, examples, optimizer, sigmas) for examples in sampler.sizes]


def _absolute_mean(values: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Return |E ...| over the networks."""
    return np.abs(values.mean(axis))


def _whole_bound(terms: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    """Return the bound from each network's squared trajectory term and its output term."""
    squared_trajectory, output = terms
    return root_mean(squared_trajectory, axis) + _absolute_mean(output, axis)


def trials(sampler: Sampler) -> list[Trial]:
    """Plan a trial for each sample size."""
    return [training.trial() for training in _trajectories(sampler)]


def collect(sampler: Sampler, measured: list[Measured]) -> xr.Dataset:
    """Turn the trials' measurements into the bound, its terms and the gap."""
    terms = [training.terms(own) for training, own in zip(_trajectories(sampler), measured, strict=True)]
    sigmas = np.array(sorted(sampler.bounds.sigmas))
    sizes = np.reshape(sampler.sizes, (-1, 1, 1, 1))
    lr = sampler.task.optimizer.lr

    # Each of these is (size, epoch, sigma, network). The trajectory term's square is linear in the sums over steps,
    # so squares can be averaged over networks and added to each other.
    variance = neu_trajectory_term([term.variance[:, None] for term in terms], lr, sigmas[:, None], sizes) ** 2
    sensitivity = neu_trajectory_term([term.sensitivity for term in terms], lr, sigmas[:, None], sizes) ** 2
    output = np.array([term.output for term in terms])
    both = np.stack([variance + sensitivity, output], axis=-2)

    return xr.Dataset(
        {
            "sgd_error": over_networks([term.error for term in terms], "population error under plain SGD"),
            "sgd_gap": over_networks([term.gap for term in terms], "population minus training error"),
            "neu_bound": over_networks(both, "estimate of √(variance² + sensitivity²) + output", "sigma", _whole_bound),
            "neu_variance": over_networks(variance, "the bound's root with V alone", "sigma", root_mean),
            "neu_sensitivity": over_networks(sensitivity, "the bound's root with Γ alone", "sigma", root_mean),
            "neu_output": over_networks(output, "|E[Δ(W,S′) − Δ(W,S)]|", "sigma", _absolute_mean),
        },
        coords={"sigma": sigmas},
    )
