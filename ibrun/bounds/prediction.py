"""Bounds from what the two predictions, or the two losses, on a pair of examples tell of which one was trained on.

For each draw of n pairs, an ensemble is trained in which every network has its own coins, start and batch order.
A network's coin U_i picks its training example from pair i.

To add a bound that uses these networks, give ``DrawSummary`` a field, fill it in ``summarise_draw``, and turn it into
a variable in ``collect``.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.bounds.formulas import (
    loss_difference_bound,
    loss_information,
    pair_information,
    pooled_prediction_bound,
    prediction_bound,
)
from ibrun.bounds.trials import Measured, Sampler, Trial, mean_over_draws, variable
from ibrun.threads import parallel_map
from ibrun.training.engine import Ensemble

NETWORKS_PER_BLOCK = 32  # that a thread runs at a time


class PairOutcomes(NamedTuple):
    """What networks do on one draw of the pairs."""

    coins: NDArray[np.int8]  # (network, pair): the side of the pair that was trained on
    predictions: NDArray[np.int32]  # (network, pair, side)
    errors: NDArray[np.float32]  # (network, pair, side)
    population_error: NDArray[np.float32]  # (network,)


class DrawSummary(NamedTuple):
    """The numbers that are kept of one draw of the pairs at one epoch."""

    error: float  # on the population
    gap: float
    bound: float  # the plug-in estimate
    floor: float  # the same with unrelated coins
    information: float  # the mean over pairs of the plug-in I(F_i;U_i), in nats
    loss_difference: float  # the bound from the losses of all pairs together


def _pairs(sampler: Sampler, examples: int, draw: int) -> NDArray[np.uint32]:
    """Return the rows (pair, side) of one draw of the pairs."""
    return sampler.draw_rows(2 * examples, "pairs", draw).reshape(examples, 2)


def _coins(sampler: Sampler, examples: int, draw: int) -> NDArray[np.int8]:
    """Return the side (network, pair) of each pair that each network trains on."""
    coins = sampler.stream("coins", draw).integers(2, size=(examples, sampler.bounds.coin_draws), dtype=np.int8)
    return np.ascontiguousarray(coins.T)


def _start(sampler: Sampler, examples: int, draw: int) -> Ensemble:
    """Draw the untrained networks, each with the sample that its coins pick."""
    pairs = _pairs(sampler, examples, draw)
    coins = _coins(sampler, examples, draw)
    return sampler.draw_ensemble(pairs[np.arange(examples), coins], "prediction", draw)


def _outcomes(sampler: Sampler, examples: int, draw: int, ensemble: Ensemble) -> PairOutcomes:
    """Run the networks on the pairs and on the population."""
    pair_rows = _pairs(sampler, examples, draw).ravel()
    reference = sampler.reference_rows(draw)
    coins = _coins(sampler, examples, draw)

    def run_block(first: int) -> PairOutcomes:
        block = slice(first, first + NETWORKS_PER_BLOCK)
        on_pairs = sampler.predict(ensemble.parameters[block], pair_rows)
        on_population = sampler.predict(ensemble.parameters[block], reference)
        return PairOutcomes(
            coins=coins[block],
            predictions=on_pairs.reshape(-1, examples, 2),
            errors=sampler.errors(on_pairs, pair_rows).reshape(-1, examples, 2),
            population_error=sampler.errors(on_population, reference).mean(axis=1),
        )

    blocks = parallel_map(run_block, range(0, len(coins), NETWORKS_PER_BLOCK))
    return PairOutcomes(*(np.concatenate(arrays) for arrays in zip(*blocks, strict=True)))


def summarise_draw(outcomes: PairOutcomes, classes: int) -> DrawSummary:
    """Reduce the outcomes on one draw of the pairs to the numbers that the bounds need."""
    training_errors = np.where(outcomes.coins, outcomes.errors[..., 1], outcomes.errors[..., 0])
    unseen_errors = np.where(outcomes.coins, outcomes.errors[..., 0], outcomes.errors[..., 1])
    gaps = outcomes.population_error - training_errors.mean(axis=1)

    # Another network's coins have nothing to do with the predictions, so whatever they seem to tell is chance.
    unrelated_coins = np.roll(outcomes.coins, 1, axis=0)
    information_about = partial(pair_information, outcomes.predictions, classes=classes)
    information, chance_information = parallel_map(information_about, (outcomes.coins, unrelated_coins))

    return DrawSummary(
        error=float(outcomes.population_error.mean()),
        gap=float(gaps.mean()),
        bound=prediction_bound(information),
        floor=prediction_bound(chance_information),
        information=float(information.mean()),
        loss_difference=loss_difference_bound(loss_information(training_errors, unseen_errors)),
    )


def _measure(sampler: Sampler, examples: int, draw: int, ensemble: Ensemble) -> NDArray[np.float64]:
    """Return the ensemble's ``DrawSummary`` as an array."""
    outcomes = _outcomes(sampler, examples, draw, ensemble)
    return np.array(summarise_draw(outcomes, classes=len(sampler.population.classes)))


def trials(sampler: Sampler) -> list[Trial]:
    """Plan a trial for each sample size and draw of the pairs."""
    shape = (len(DrawSummary._fields),)
    return sampler.plan_trials(
        _start, _measure, shape, draws=sampler.bounds.pair_draws, networks=sampler.bounds.coin_draws
    )


def collect(sampler: Sampler, measured: list[Measured]) -> xr.Dataset:
    """Average the trials' summaries over the draws of the pairs."""
    summaries = np.array([trial["summary"] for trial in measured])
    summaries = summaries.reshape(len(sampler.sizes), sampler.bounds.pair_draws, len(sampler.epochs), -1)
    draws = dict(zip(DrawSummary._fields, summaries.transpose(3, 0, 2, 1), strict=True))  # each (size, epoch, draw)

    error = mean_over_draws(draws["error"], limits=(0, 1))
    gap = mean_over_draws(draws["gap"], limits=(-1, 1))
    bound = mean_over_draws(draws["bound"], limits=(0, np.inf))
    floor = mean_over_draws(draws["floor"], limits=(0, np.inf))
    loss_difference = mean_over_draws(draws["loss_difference"], limits=(0, np.inf))

    # The pooled bound rises with the information, so the ends of one interval give those of the other.
    information = mean_over_draws(draws["information"], limits=(0, np.inf))
    pooled = pooled_prediction_bound(information, networks=sampler.bounds.coin_draws)

    return xr.Dataset(
        {
            "prediction_error": variable(error, "population error of the networks behind prediction_bound"),
            "prediction_gap": variable(gap, "their population error minus training error"),
            "prediction_bound": variable(
                bound, "plug-in estimate of the prediction-based bound, which can be too low or too high"
            ),
            "prediction_pooled_bound": variable(
                pooled, "estimate of that bound from above, with the information pooled over the pairs and their draws"
            ),
            "prediction_floor": variable(
                floor, "the plug-in estimate with each network given another's coins: its bias where there is no signal"
            ),
            "loss_difference_bound": variable(
                loss_difference, "estimate of the loss-difference bound, from the losses on both sides of all pairs"
            ),
        }
    )
