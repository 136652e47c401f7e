"""The two bounds for stochastic gradient Langevin dynamics (SGLD), across levels of its noise."""

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from ibrun.bounds.formulas import langevin_information, xu_raginsky_bound
from ibrun.bounds.trajectory import Trajectories
from ibrun.bounds.trials import ESTIMATE, Measured, Sampler, Trial, over_networks, root_mean, variable
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD


def _noises(sampler: Sampler) -> list[float]:
    """Return the levels of noise in rising order: ``bounds.noises``, and the optimiser's own if it has one."""
    noises = set(sampler.bounds.noises)
    if sampler.task.optimizer.step_noise:
        noises.add(sampler.task.optimizer.step_noise)
    return sorted(noises)


def _trajectories(sampler: Sampler) -> list[Trajectories]:
    """Return the training for each sample size and level of noise."""
    chosen = sampler.task.optimizer
    assert isinstance(chosen, SGD)  # the parts are refused for anything else

    optimizers = [
        SGLD(lr=chosen.lr, clip=chosen.clip, weight_decay=chosen.weight_decay, noise=noise)
        for noise in _noises(sampler)
    ]
    return [Trajectories(sampler, examples, optimizer) for examples in sampler.sizes for optimizer in optimizers]


def _bound(training: Trajectories, sum_of_squares: ArrayLike) -> NDArray[np.float64]:
    """Return the bound on the gap that follows from a sum over the steps of squared gradients."""
    information = langevin_information(sum_of_squares, training.optimizer.lr, training.optimizer.step_noise)
    return xu_raginsky_bound(information, training.examples)


def _lipschitz_bound(training: Trajectories) -> NDArray[np.float64]:
    """Return the Lipschitz bound as (epoch, estimate). Nothing in it is sampled, so its interval has no width."""
    clip = training.optimizer.clip
    assert clip is not None  # the part is refused without it

    steps = training.epoch_steps * training.sampler.epochs
    bound = _bound(training, steps * clip**2)
    return np.repeat(bound[:, None], len(ESTIMATE), axis=1)


def _by_size_and_noise(sampler: Sampler, arrays: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """Arrange an array (epoch, ...) for each trial as (size, epoch, noise, ...)."""
    stacked = np.reshape(arrays, (len(sampler.sizes), -1, *arrays[0].shape))
    return stacked.swapaxes(1, 2)


def trials(sampler: Sampler) -> list[Trial]:
    """Plan a trial for each sample size and level of noise."""
    return [training.trial() for training in _trajectories(sampler)]


def collect(sampler: Sampler, measured: list[Measured]) -> xr.Dataset:
    """Turn the trials' measurements into the bounds and the gap."""
    trainings = _trajectories(sampler)
    terms = [training.terms(own) for training, own in zip(trainings, measured, strict=True)]

    errors = _by_size_and_noise(sampler, [term.error for term in terms])
    gaps = _by_size_and_noise(sampler, [term.gap for term in terms])
    results = {
        "sgld_error": over_networks(errors, "population error under SGLD", "noise"),
        "sgld_gap": over_networks(gaps, "population minus training error", "noise"),
    }

    if "variance" in sampler.task.chosen.parts:
        # A bound's square is linear in the sum, so the root mean square over networks is the bound at the mean sum.
        bounds = [_bound(training, term.variance) for training, term in zip(trainings, terms, strict=True)]
        squares = _by_size_and_noise(sampler, bounds) ** 2
        meaning = "estimate of the gradient-variance bound"
        results["variance_bound"] = over_networks(squares, meaning, "noise", statistic=root_mean)

    if "lipschitz" in sampler.task.chosen.parts:
        lipschitz = _by_size_and_noise(sampler, [_lipschitz_bound(training) for training in trainings])
        results["lipschitz_bound"] = variable(lipschitz, "the Lipschitz bound, in closed form", "noise")

    return xr.Dataset(results, coords={"noise": _noises(sampler)})
