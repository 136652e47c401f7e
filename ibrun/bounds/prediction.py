"""Bounds from what the two predictions, or the two losses, on a pair of examples tell of which one was trained on.

This is the supersample setting of conditional mutual information (Steinke & Zakynthinou 2020). For each draw of n
pairs, an ensemble is trained in which every network has its own coins, initial weights and batch order. A network's
fair coin U_i picks its training example from pair i, and F_i is its two predicted classes for that pair.

To add a bound that uses these networks, give ``DrawSummary`` a field, fill it in ``summarise_draw``, and turn it into
a variable in ``average_draws``.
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
from ibrun.bounds.trainer import EnsembleTrainer, mean_over_draws, variable
from ibrun.seeding import stream
from ibrun.threads import parallel_map

NETWORKS_PER_BLOCK = 32  # A thread runs this many networks at a time.


class DrawSummary(NamedTuple):
    """The numbers that are kept of one draw of the pairs at one epoch.

    ``bound`` is the plug-in estimate of the prediction-based bound, and ``floor`` is that estimate with unrelated
    coins. ``information`` is the mean over the pairs of the plug-in I(F_i;U_i), in nats.
    """

    population_error: float
    gap: float
    bound: float
    floor: float
    information: float
    loss_difference: float


def prediction_bounds(trainer: EnsembleTrainer) -> xr.Dataset:
    """Train an ensemble for each sample size and draw of the pairs, and return the bounds and the gap."""
    draws = range(trainer.task.bounds.pair_draws)
    summaries = [[_train_on_pairs(trainer, n, draw) for draw in draws] for n in trainer.sizes]
    return average_draws(np.array(summaries), networks=trainer.task.bounds.coin_draws)


def _train_on_pairs(trainer: EnsembleTrainer, examples: int, draw: int) -> NDArray[np.float64]:
    """Train the ensemble of one draw of the pairs, and return its ``DrawSummary`` at each epoch."""
    networks = trainer.task.bounds.coin_draws
    pair_rows = trainer.draw_rows(2 * examples, "pairs", draw)  # Pair i is at the places 2i and 2i + 1.
    coins = stream(trainer.task.seed, "coins", draw).integers(2, size=(examples, networks), dtype=np.int8).T.copy()
    ensemble = trainer.draw_ensemble(pair_rows[2 * np.arange(examples) + coins], "prediction", draw)
    reference = trainer.reference_rows(draw)

    def run_block(first: int) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        parameters = ensemble.parameters[first : first + NETWORKS_PER_BLOCK]
        population_errors = trainer.errors(trainer.engine.probe(parameters, reference).predictions, reference)
        return trainer.engine.probe(parameters, pair_rows).predictions, population_errors.mean(axis=1)

    def measure() -> DrawSummary:
        blocks = parallel_map(run_block, range(0, networks, NETWORKS_PER_BLOCK))
        predictions, population_error = (np.concatenate(arrays) for arrays in zip(*blocks, strict=True))
        errors = trainer.errors(predictions, pair_rows).reshape(networks, examples, 2)
        classes = len(trainer.population.classes)
        return summarise_draw(coins, predictions.reshape(errors.shape), errors, population_error, classes)

    return trainer.train(ensemble, trainer.task.optimizer, trainer.epochs, measure)


def summarise_draw(
    coins: NDArray[np.int8],
    predictions: NDArray[np.int32],
    errors: NDArray[np.float32],
    population_error: NDArray[np.float32],
    classes: int,
) -> DrawSummary:
    """Reduce what the networks do on one draw of the pairs to the numbers that the bounds need.

    Args:
        coins: The side (network, pair) of each pair that was trained on.
        predictions: The predicted classes (network, pair, side).
        errors: The chance that each of those predictions is wrong.
        population_error: Each network's error on the population.
        classes: The number of classes.
    """
    training_errors = np.where(coins, errors[..., 1], errors[..., 0])
    unseen_errors = np.where(coins, errors[..., 0], errors[..., 1])
    gaps = population_error - training_errors.mean(axis=1)

    # Another network's coins are independent of the predictions, so their estimated information is pure bias.
    unrelated_coins = np.roll(coins, 1, axis=0)
    information_about = partial(pair_information, predictions, classes=classes)
    information, chance_information = parallel_map(information_about, (coins, unrelated_coins))

    return DrawSummary(
        population_error=float(population_error.mean()),
        gap=float(gaps.mean()),
        bound=prediction_bound(information),
        floor=prediction_bound(chance_information),
        information=float(information.mean()),
        loss_difference=loss_difference_bound(loss_information(training_errors, unseen_errors)),
    )


def average_draws(summaries: NDArray[np.float64], networks: int) -> xr.Dataset:
    """Average summaries (size, draw, epoch, field) over the draws of the pairs, each of which had so many networks."""
    draws = dict(zip(DrawSummary._fields, summaries.transpose(3, 0, 2, 1), strict=True))  # each (size, epoch, draw)

    def mean(field: str, limits: tuple[float, float] = (0, np.inf)) -> NDArray[np.float64]:
        return mean_over_draws(draws[field], limits)

    # The pooled bound rises with the information, so the ends of one interval give those of the other.
    pooled = pooled_prediction_bound(mean("information"), networks)

    return xr.Dataset(
        {
            "prediction_error": variable(
                mean("population_error", (0, 1)), "population error of the networks behind prediction_bound"
            ),
            "prediction_gap": variable(mean("gap", (-1, 1)), "their population error minus training error"),
            "prediction_bound": variable(
                mean("bound"), "plug-in estimate of the prediction-based bound, which can be too low or too high"
            ),
            "prediction_pooled_bound": variable(
                pooled, "estimate of that bound from above, with the information pooled over the pairs and their draws"
            ),
            "prediction_floor": variable(
                mean("floor"),
                "the plug-in estimate with each network given another's coins: its bias where there is no signal",
            ),
            "loss_difference_bound": variable(
                mean("loss_difference"),
                "estimate of the loss-difference bound, from the losses on both sides of all pairs",
            ),
        }
    )
