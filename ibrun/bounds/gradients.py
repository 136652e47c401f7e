"""The gradient-based bounds: two for stochastic gradient Langevin dynamics (SGLD), and Neu et al.'s for plain SGD.

Let g be a step's direction on a batch B, and ḡ its direction on the population. Neu et al.'s analysis adds noise of
variance σ² to each step, so after t steps the accumulated noise ξ has variance t·σ². The bounds need these terms:

    V_t = ‖g(W_t, B_t) − ḡ(W_t)‖²     the gradient variance
    Γ_t = ‖ḡ(W_t + ξ) − ḡ(W_t)‖²      the gradient sensitivity
    Δ = error(W + ξ) − error(W)       the output sensitivity of the last weights

Both directions are clipped, and then get the weight decay. The decay does not depend on the sample, so it adds nothing
to V or to the Lipschitz constant L. It does add to Γ.

Epochs are reshuffled in an order that does not depend on the data, so the theorems hold. Examples are reused, however,
so a batch is not independent of the weights. V_t is therefore measured on the very batch that training uses at step t.

Sums over all steps are estimated by stratified sampling: one random epoch stands for each stratum of epochs, and within
that epoch one random step for each network. The networks share the epochs, so intervals leave out that source of error.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.bounds.formulas import langevin_information, neu_trajectory_term, xu_raginsky_bound
from ibrun.bounds.trainer import ESTIMATE, EnsembleTrainer, over_networks, variable
from ibrun.seeding import stream
from ibrun.threads import parallel_map
from ibrun.training.engine import Engine, Ensemble
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD
from ibrun.training.randomness import batch_order
from ibrun.training.schedule import log_spaced, steps_per_epoch

STRATA = 30  # There are at least this many strata, if there are that many epochs.


def sgld_bounds(trainer: EnsembleTrainer) -> xr.Dataset:
    """Train by SGLD at each sample size and level of noise, and return the gap and the chosen bounds.

    The Lipschitz bound is √((R²/n)·Σ_t η²L²/σ²) (Pensia, Jog & Loh 2018), where L is ``optimizer.clip``. The
    gradient-variance bound has E V_t in the place of L² (Neu et al. 2021, Proposition 3).
    """
    task = trainer.task
    assert isinstance(task.optimizer, SGD)  # These parts are refused for any other optimiser.
    sgld = partial(SGLD, lr=task.optimizer.lr, clip=task.optimizer.clip, weight_decay=task.optimizer.weight_decay)
    terms = [[measure_terms(trainer, n, sgld(noise=noise)) for noise in task.sgld_noises] for n in trainer.sizes]
    error, gap, variance = np.transpose(terms, (3, 0, 2, 1, 4))  # each (size, epoch, noise, network)

    def bound(sum_of_squares: NDArray[np.float64]) -> NDArray[np.float64]:
        information = langevin_information(sum_of_squares, task.optimizer.lr, np.reshape(task.sgld_noises, (-1, 1)))
        return xu_raginsky_bound(information, np.reshape(trainer.sizes, (-1, 1, 1, 1)))

    results = {
        "sgld_error": over_networks(error, "population error under SGLD", "noise"),
        "sgld_gap": over_networks(gap, "population minus training error", "noise"),
    }
    if "variance" in task.chosen.parts:
        # A bound's square is linear in the sum, so the root mean square over networks is the bound at the mean sum.
        meaning = "estimate of the gradient-variance bound"
        results["variance_bound"] = over_networks(bound(variance) ** 2, meaning, "noise", _root_mean)

    if "lipschitz" in task.chosen.parts:
        assert task.optimizer.clip is not None  # This part is refused without a clip.

        # Nothing in this bound is sampled, so its interval has no width.
        steps = np.outer([steps_per_epoch(n, task.batch.within(n)) for n in trainer.sizes], trainer.epochs)
        lipschitz = bound(steps[:, :, None, None] * task.optimizer.clip**2).repeat(len(ESTIMATE), axis=-1)
        results["lipschitz_bound"] = variable(lipschitz, "the Lipschitz bound, in closed form", "noise")

    return xr.Dataset(results, coords={"noise": task.sgld_noises})


def neu_bound(trainer: EnsembleTrainer) -> xr.Dataset:
    """Train by plain SGD at each sample size, and return the gap and Neu et al.'s bound, with its three terms apart.

    The bound is √((4R²/n)·Σ_t (η²/σ²)·E[Γ_t + V_t]) + |E[Δ(W,S′) − Δ(W,S)]| (Neu et al. 2021, Theorem 1), where S′ is
    the population. Each σ gives its own bound, and one training serves them all. At large σ the noise erases the
    weights and the Δ term becomes the measured gap, so a small bound there explains nothing.
    """
    sigmas = sorted(trainer.task.bounds.sigmas)
    optimizer = trainer.task.optimizer
    assert isinstance(optimizer, SGD)  # This part is refused for any other optimiser.
    terms = np.array([measure_terms(trainer, n, optimizer, sigmas) for n in trainer.sizes])
    error, gap, output, variance_sum, sensitivity_sum = np.split(terms, [1, 2, 2 + len(sigmas), 3 + len(sigmas)], 2)

    # These are (size, epoch, sigma, network). The trajectory term's square is linear in the sums over steps, so squares
    # can be averaged over networks and added to each other.
    sizes = np.reshape(trainer.sizes, (-1, 1, 1, 1))
    variance = neu_trajectory_term(variance_sum, optimizer.lr, np.reshape(sigmas, (-1, 1)), sizes) ** 2
    sensitivity = neu_trajectory_term(sensitivity_sum, optimizer.lr, np.reshape(sigmas, (-1, 1)), sizes) ** 2
    both = np.stack([variance + sensitivity, output], axis=-2)

    def whole_bound(both: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
        return _root_mean(both[0], axis) + _absolute_mean(both[1], axis)

    return xr.Dataset(
        {
            "sgd_error": over_networks(error[:, :, 0], "population error under plain SGD"),
            "sgd_gap": over_networks(gap[:, :, 0], "population minus training error"),
            "neu_bound": over_networks(both, "estimate of √(variance² + sensitivity²) + output", "sigma", whole_bound),
            "neu_variance": over_networks(variance, "the bound's root with V alone", "sigma", _root_mean),
            "neu_sensitivity": over_networks(sensitivity, "the bound's root with Γ alone", "sigma", _root_mean),
            "neu_output": over_networks(output, "|E[Δ(W,S′) − Δ(W,S)]|", "sigma", _absolute_mean),
        },
        coords={"sigma": sigmas},
    )


def _root_mean(squares: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    return np.sqrt(squares.mean(axis))


def _absolute_mean(values: NDArray[np.float64], axis: int) -> NDArray[np.float64]:
    return np.abs(values.mean(axis))


def measure_terms(
    trainer: EnsembleTrainer, examples: int, optimizer: SGD, sigmas: Sequence[float] = ()
) -> NDArray[np.float64]:
    """Train ``repeats`` networks, each on its own sample, and return their terms as (epoch, term, network).

    The terms are the population error, the gap, Δ(W,S′) − Δ(W,S) for each σ, Σ_t V_t, and Σ_t Γ_t for each σ.
    """
    task = trainer.task
    samples = np.stack([trainer.draw_rows(examples, "sample", network) for network in range(task.repeats)])
    ensemble = trainer.draw_ensemble(samples, "trajectory")
    epoch_steps = steps_per_epoch(examples, task.batch.within(examples))

    # The strata meet at these epochs, which include every epoch with results.
    edges = np.union1d(log_spaced(task.epochs, STRATA), trainer.epochs)
    sampled_epochs = stream(task.seed, "epochs").integers(edges[:-1], edges[1:])
    error_terms = 2 + len(sigmas)

    def measure() -> NDArray[np.float64]:
        terms = np.full((task.repeats, error_terms + 1 + len(sigmas)), np.nan)
        if ensemble.step // epoch_steps in trainer.epochs:
            terms[:, :error_terms] = _error_terms(trainer, ensemble, sigmas)
        if ensemble.step // epoch_steps in sampled_epochs:
            terms[:, error_terms:] = _gradient_terms(trainer, ensemble, optimizer, sigmas)
        return terms.T

    epochs = np.union1d(sampled_epochs, trainer.epochs)
    measured = trainer.train(ensemble, optimizer, epochs, measure)

    # The sampled step stands for every step of its stratum.
    gradients = measured[np.isin(epochs, sampled_epochs), error_terms:]
    sums = np.cumsum(gradients * epoch_steps * np.diff(edges)[:, None, None], axis=0)
    errors = measured[np.isin(epochs, trainer.epochs), :error_terms]
    return np.concatenate([errors, sums[np.isin(edges[1:], trainer.epochs)]], axis=1)


def _error_terms(trainer: EnsembleTrainer, ensemble: Ensemble, sigmas: Sequence[float]) -> list[NDArray[np.float64]]:
    """Return for each network the population error of W, its gap, and then gap(W) − gap(W + ξ) for each σ."""
    networks, examples = ensemble.samples.shape

    def measure(network: int) -> NDArray[np.float64]:
        parameters = _perturbed(ensemble.parameters[network], sigmas, trainer.task.seed, network, ensemble.step)
        rows = np.concatenate([ensemble.samples[network], trainer.reference_rows(network)])
        errors = trainer.errors(trainer.engine.probe(parameters, rows).predictions, rows)

        population_errors = errors[:, examples:].mean(axis=1, dtype=np.float64)
        gaps = population_errors - errors[:, :examples].mean(axis=1, dtype=np.float64)
        return np.hstack([population_errors[0], gaps[0], gaps[0] - gaps[1:]])

    return parallel_map(measure, range(networks))


def _gradient_terms(
    trainer: EnsembleTrainer, ensemble: Ensemble, optimizer: SGD, sigmas: Sequence[float]
) -> list[NDArray[np.float64]]:
    """Return for each network V_t, and then Γ_t for each σ, at a random step t of the coming epoch."""
    networks, examples = ensemble.samples.shape
    batch = trainer.task.batch.within(examples)
    epoch_steps = steps_per_epoch(examples, batch)
    generator = stream(trainer.task.seed, "steps", ensemble.step // epoch_steps)
    positions = generator.integers(epoch_steps, size=(networks,))
    weights, batches = step_in_next_epoch(trainer.engine, ensemble, optimizer, batch, positions)

    def measure(network: int) -> NDArray[np.float64]:
        steps = ensemble.step + positions[network]
        parameters = _perturbed(weights[network], sigmas, trainer.task.seed, network, steps)
        on_batch = update_directions(trainer.engine, optimizer, parameters[:1], batches[network])
        on_population = update_directions(trainer.engine, optimizer, parameters, trainer.reference_rows(network))

        differences = np.vstack([on_batch, on_population[1:]]) - on_population[0]
        return np.square(differences).sum(axis=1)

    return parallel_map(measure, range(networks))


def _perturbed(
    parameters: NDArray[np.float32], sigmas: Sequence[float], seed: int, network: int, steps: int
) -> NDArray[np.float32]:
    """Return one network's parameters W, and then W + ξ for each σ, with the noise ξ of so many steps."""
    if not sigmas:
        return parameters[None]

    unit_noise = stream(seed, "analysis noise", network, steps).standard_normal(len(parameters))
    noise = np.sqrt(steps) * np.outer((0, *sigmas), unit_noise)
    return (parameters + noise).astype(np.float32)


def update_directions(
    engine: Engine, optimizer: SGD, parameters: NDArray[np.float32], rows: NDArray[np.uint32]
) -> NDArray[np.float64]:
    """Return the direction g of an SGD step on these rows: the clipped mean gradient plus the weight decay.

    The parameters and the result are (network, parameter).
    """
    gradients = engine.probe(parameters, rows, examples=len(rows)).gradient_sum / len(rows)

    if optimizer.clip:
        norms = np.sqrt(np.square(gradients).sum(axis=1, keepdims=True))
        gradients /= np.maximum(1, norms / optimizer.clip)

    return gradients + optimizer.weight_decay * parameters


def step_in_next_epoch(
    engine: Engine, ensemble: Ensemble, optimizer: SGD, batch: int, positions: NDArray[np.int64]
) -> tuple[NDArray[np.float32], list[NDArray[np.uint32]]]:
    """Look ahead to step number ``positions[network]`` of the coming epoch, and leave the ensemble as it is.

    Returns:
        The parameters (network, parameter) before that step, and the rows of each network's batch.
    """
    networks, examples = ensemble.samples.shape
    epoch = ensemble.step // steps_per_epoch(examples, batch)

    # Train a copy, and keep each network's parameters as it reaches its position.
    copy = replace(ensemble, parameters=ensemble.parameters.copy(), optimizer_state={})
    parameters = ensemble.parameters.copy()
    for position in np.unique(positions[positions > 0]):
        engine.advance(copy, optimizer, batch, steps=np.array([ensemble.step + position]))
        arrived = positions == position
        parameters[arrived] = copy.parameters[arrived]

    # Put each sample in the order in which the epoch takes it. A full batch is not shuffled.
    ordered = ensemble.samples.copy()
    if batch < examples:
        for network in range(networks):
            batch_order(ensemble.samples[network], ensemble.keys[network], epoch, ordered[network])

    batches = [rows[step * batch : (step + 1) * batch] for rows, step in zip(ordered, positions, strict=True)]
    return parameters, batches
