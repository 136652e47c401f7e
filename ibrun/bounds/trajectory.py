"""The terms of the gradient-based bounds, measured along real training runs.

With g the step's direction on a batch B, ḡ that on the population, and ξ the noise of the analysis:

    V_t = ‖g(W_t, B_t) − ḡ(W_t)‖²     the gradient's variance
    Γ_t = ‖ḡ(W_t + ξ) − ḡ(W_t)‖²      the gradient's sensitivity

Sums over all steps are estimated by stratified sampling: one random epoch stands for each stretch of epochs, and
within it one random step for each network. That step's own batch is used. Examples are reused and epochs reshuffled,
so a batch is not independent of the weights, and the variance of a fresh batch would be the wrong quantity.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ibrun.bounds.trials import Measured, Measurement, Sampler, Trial
from ibrun.threads import parallel_map
from ibrun.training.engine import Engine, Ensemble
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.randomness import batch_order
from ibrun.training.schedule import log_spaced, steps_per_epoch

STRETCHES = 30  # at least, where there are that many epochs


class Step(NamedTuple):
    """One step of training for each network."""

    parameters: NDArray[np.float32]  # (network, parameter): before the step
    batches: list[NDArray[np.uint32]]  # each network's rows


class Terms(NamedTuple):
    """Each network's terms, at each epoch at which results are given."""

    error: NDArray[np.float64]  # (epoch, network): on the population
    gap: NDArray[np.float64]  # (epoch, network)
    variance: NDArray[np.float64]  # (epoch, network): Σ_t V_t
    sensitivity: NDArray[np.float64]  # (epoch, sigma, network): Σ_t Γ_t
    output: NDArray[np.float64]  # (epoch, sigma, network): Δ(W, population) − Δ(W, sample), or gap(W) − gap(W + ξ)


def update_directions(
    engine: Engine, optimizer: SGD, parameters: NDArray[np.float32], rows: NDArray[np.uint32]
) -> NDArray[np.float64]:
    """Return what SGD would step against on these rows: the clipped mean gradient plus the weight decay.

    The parameters and the result are (network, parameter).
    """
    probe = engine.probe(parameters, rows, examples=len(rows))
    gradients = probe.gradient_sum / len(rows)

    if optimizer.clip:
        norms = np.sqrt(np.square(gradients).sum(axis=1, keepdims=True))
        gradients /= np.maximum(1, norms / optimizer.clip)

    return gradients + optimizer.weight_decay * parameters


def step_in_next_epoch(
    engine: Engine, ensemble: Ensemble, optimizer: SGD, batch: int, positions: NDArray[np.int64]
) -> Step:
    """Return step number ``positions[network]`` of the coming epoch for each network. The ensemble is left as it is."""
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
    return Step(parameters, batches)


@dataclass(frozen=True)
class Trajectories:
    """The training of ``repeats`` networks, each on its own sample of ``examples`` rows."""

    sampler: Sampler
    examples: int
    optimizer: SGD
    sigmas: tuple[float, ...] = ()  # levels of the noise that exists only in the analysis

    @property
    def batch(self) -> int:
        """The number of examples in a batch."""
        return self.sampler.task.batch.within(self.examples)

    @property
    def epoch_steps(self) -> int:
        """The number of batches in an epoch, of which the last may be short."""
        return steps_per_epoch(self.examples, self.batch)

    @cached_property
    def stretch_edges(self) -> NDArray[np.int64]:
        """The epochs at which stretches meet, from 0 to the last. Every epoch with results is among them."""
        return np.union1d(log_spaced(self.sampler.task.epochs, STRETCHES), self.sampler.epochs)

    def trial(self) -> Trial:
        """Plan the training, with the gradients measured once in each stretch and the errors where results are due."""
        networks = self.sampler.task.repeats
        gradient_shape = (networks, 1 + len(self.sigmas))
        error_shape = (networks, 2 + len(self.sigmas))

        starts = self.stretch_edges[:-1]
        ends = self.stretch_edges[1:]
        sampled_epochs = self.sampler.stream("epochs").integers(starts, ends)

        measurements = []
        for sampled, end in zip(sampled_epochs, ends, strict=True):
            measurements.append(Measurement("gradients", sampled, gradient_shape, self._measure_gradients))
            if end in self.sampler.epochs:
                measurements.append(Measurement("errors", end, error_shape, self._measure_errors))

        return Trial(self._start, networks, self.examples, self.optimizer, measurements)

    def terms(self, measured: Measured) -> Terms:
        """Turn what the trial measured into the terms of the bounds."""
        gradients = measured["gradients"].swapaxes(1, 2)  # (stretch, column, network)
        errors = measured["errors"].swapaxes(1, 2)  # (epoch, column, network)

        # The sampled step stands for every step of its stretch.
        stretch_epochs = np.diff(self.stretch_edges)[:, None, None]
        sums = np.cumsum(gradients * self.epoch_steps * stretch_epochs, axis=0)
        sums = sums[np.isin(self.stretch_edges[1:], self.sampler.epochs)]

        gap = errors[:, 1]
        perturbed_gaps = errors[:, 2:]
        return Terms(
            error=errors[:, 0],
            gap=gap,
            variance=sums[:, 0],
            sensitivity=sums[:, 1:],
            output=gap[:, None] - perturbed_gaps,
        )

    def _start(self) -> Ensemble:
        """Draw the untrained networks and their samples."""
        networks = range(self.sampler.task.repeats)
        samples = [self.sampler.draw_rows(self.examples, "sample", network) for network in networks]
        return self.sampler.draw_ensemble(np.stack(samples), "trajectory")

    def _with_perturbed(self, parameters: NDArray[np.float32], network: int, steps: int) -> NDArray[np.float32]:
        """Return one network's parameters W, then W + ξ for each sigma, with the noise that ``steps`` steps gather."""
        if not self.sigmas:
            return parameters[None]

        unit_noise = self.sampler.stream("analysis noise", network, steps).standard_normal(len(parameters))
        noise = np.sqrt(steps) * np.outer((0, *self.sigmas), unit_noise)
        return (parameters + noise).astype(np.float32)

    def _measure_gradients(self, ensemble: Ensemble) -> NDArray[np.float64]:
        """Return a row for each network: V_t, then Γ_t for each sigma, at a random step t of the coming epoch."""
        engine = self.sampler.engine
        networks = len(ensemble.samples)
        epoch = ensemble.step // self.epoch_steps
        positions = self.sampler.stream("steps", epoch).integers(self.epoch_steps, size=networks)
        step = step_in_next_epoch(engine, ensemble, self.optimizer, self.batch, positions)

        def measure(network: int) -> NDArray[np.float64]:
            steps_taken = ensemble.step + positions[network]
            parameters = self._with_perturbed(step.parameters[network], network, steps_taken)

            on_batch = update_directions(engine, self.optimizer, parameters[:1], step.batches[network])
            on_population = update_directions(engine, self.optimizer, parameters, self.sampler.reference_rows(network))

            differences = np.vstack([on_batch, on_population[1:]]) - on_population[0]
            return np.square(differences).sum(axis=1)

        return np.array(parallel_map(measure, range(networks)))

    def _measure_errors(self, ensemble: Ensemble) -> NDArray[np.float64]:
        """Return a row for each network: the population error of W, the gap of W, then that of W + ξ for each sigma."""

        def measure(network: int) -> NDArray[np.float64]:
            parameters = self._with_perturbed(ensemble.parameters[network], network, ensemble.step)
            rows = np.concatenate([ensemble.samples[network], self.sampler.reference_rows(network)])
            errors = self.sampler.errors(self.sampler.predict(parameters, rows), rows)

            training_error = errors[:, : self.examples].mean(axis=1, dtype=np.float64)
            population_error = errors[:, self.examples :].mean(axis=1, dtype=np.float64)
            return np.concatenate([population_error[:1], population_error - training_error])

        return np.array(parallel_map(measure, range(len(ensemble.samples))))
