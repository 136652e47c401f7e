"""The guessing game, which estimates from below what noisy weights tell about their training sample.

A coin picks one of two samples to train on. A guesser sees both samples, and the trained weights with Gaussian noise
added, so the information in question is I(coin;W | samples). The guesser is not told any network's initial weights or
batch order. Its evidence is the difference between the network's errors on the two samples.
"""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.bounds.trainer import EnsembleTrainer, mean_over_draws, variable
from ibrun.seeding import stream
from ibrun.threads import parallel_map

LEAST_VARIANCE = 1e-12  # This keeps the odds finite where all networks give the same evidence.


def guessing_game(trainer: EnsembleTrainer) -> xr.Dataset:
    """Play the games at each sample size, and return the means over the games."""
    games = [[_play(trainer, n, game) for game in range(trainer.task.bounds.games)] for n in trainer.sizes]
    information, accuracy, error, gap = np.transpose(games, (4, 0, 2, 3, 1))  # each (size, epoch, noise, game)

    def mean(values: NDArray[np.float64], limits: tuple[float, float], meaning: str, units: str = "1") -> xr.DataArray:
        return variable(mean_over_draws(values, limits), meaning, "game_noise", units)

    return xr.Dataset(
        {
            "guess_information": mean(
                information,
                (-np.inf, 1),
                "1 − the guesser's held-out log-loss: an estimate from below of I(coin;W | samples)",
                units="bits",
            ),
            "guess_accuracy": mean(accuracy, (0, 1), "the guesser's held-out accuracy"),
            "guess_error": mean(error, (0, 1), "error of the noisy weights on the sample that was not trained on"),
            "guess_gap": mean(gap, (-1, 1), "that error minus their training error"),
        },
        coords={"game_noise": sorted(trainer.task.bounds.game_noises)},
    )


def _play(trainer: EnsembleTrainer, examples: int, game: int) -> NDArray[np.float64]:
    """Train one game's networks. Return the information, accuracy, test error and gap, as (epoch, noise, quantity)."""
    task = trainer.task
    samples = np.stack([trainer.draw_rows(examples, "game sample", game, side) for side in (0, 1)])
    networks = np.arange(task.bounds.game_networks)
    coins = networks % 2  # The coins alternate, so each half of the networks is balanced.
    ensemble = trainer.draw_ensemble(samples[coins], "game", game)

    unit_noise = stream(task.seed, "game noise", game).standard_normal(ensemble.parameters.shape, np.float32)
    unit_noise *= trainer.trainable  # Noise could make a running variance negative.

    def score(noise: float) -> tuple[float, ...]:
        predictions = trainer.engine.probe(ensemble.parameters + noise * unit_noise, samples.ravel()).predictions
        errors = trainer.errors(predictions, samples.ravel()).reshape(len(coins), 2, examples)
        sample_errors = errors.mean(axis=2).astype(np.float64)  # (network, side of the coin)

        # A network tends to err less on the sample that it trained on.
        information, accuracy = guess(evidence=sample_errors[:, 0] - sample_errors[:, 1], coins=coins)
        test_error = sample_errors[networks, 1 - coins].mean()
        return information, accuracy, test_error, test_error - sample_errors[networks, coins].mean()

    noises = sorted(task.bounds.game_noises)
    return trainer.train(ensemble, task.optimizer, trainer.epochs, lambda: parallel_map(score, noises))


def guess(evidence: NDArray[np.float64], coins: NDArray[np.integer]) -> tuple[float, float]:
    """Guess balanced coins (network,) from one number for each network, by cross-fitting a linear discriminant.

    Each half of the networks is guessed by a discriminant fitted on the other half. Any guesser's expected log-loss is
    at least H(coin|W), so one bit minus the log-loss is in expectation at most I(coin;W). This is the Barber–Agakov
    bound, and its estimate can be negative.

    Returns:
        One bit minus the log-loss, and the accuracy, in which even odds count as half right.
    """
    first, second = np.split(np.arange(len(coins)), 2)
    first_log_odds = _log_odds(evidence[second], coins[second], evidence[first])
    second_log_odds = _log_odds(evidence[first], coins[first], evidence[second])
    signs = 2 * coins - 1
    log_odds_of_truth = np.concatenate([second_log_odds * signs[second], first_log_odds * signs[first]])

    log_loss_bits = np.logaddexp(0, -log_odds_of_truth).mean() / np.log(2)
    accuracy = (1 + np.sign(log_odds_of_truth).mean()) / 2
    return float(1 - log_loss_bits), float(accuracy)


def _log_odds(
    known_evidence: NDArray[np.float64], known_coins: NDArray[np.integer], evidence: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the log-odds that each coin is 1, by a linear discriminant fitted on networks whose coins are known."""
    known = len(known_coins)
    means = np.array([known_evidence[known_coins == side].mean() for side in (0, 1)])
    variance = np.square(known_evidence - means[known_coins]).sum() / (known - 2) + LEAST_VARIANCE
    log_odds = (means[1] - means[0]) * (evidence - means.mean()) / variance

    # The odds are capped at known² to 1, so that one outlier cannot cost without limit.
    surest = 2 * np.log(known)
    return np.clip(log_odds, -surest, surest)
