"""The guessing game: a coin picks one of two samples to train on, and a guesser sees the weights with noise added.

The guesser knows both samples, so the information in question is I(coin;W | samples). It is not told any network's
start or batch order.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ibrun.bounds.trials import Measured, Sampler, Trial, mean_over_draws, variable
from ibrun.threads import parallel_map
from ibrun.training.engine import Ensemble

LEAST_VARIANCE = 1e-12  # keeps the odds finite where all networks give the same evidence


class Score(NamedTuple):
    """How well the coins were guessed."""

    information: float  # 1 − the log-loss, in bits
    accuracy: float


class GameSummary(NamedTuple):
    """The numbers that are kept of one game at one epoch and one level of noise."""

    information: float
    accuracy: float
    error: float  # of the noisy weights, on the sample that was not trained on
    gap: float


def _log_odds(
    known_evidence: NDArray[np.float64], known_coins: NDArray[np.integer], evidence: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the log-odds that each coin is 1, by a linear discriminant fitted on networks whose coins are known."""
    known = len(known_coins)
    means = np.array([known_evidence[known_coins == side].mean() for side in (0, 1)])
    variance = np.square(known_evidence - means[known_coins]).sum() / (known - 2) + LEAST_VARIANCE
    log_odds = (means[1] - means[0]) * (evidence - means.mean()) / variance

    # Be no surer than known² to 1, so that one outlier cannot cost without limit.
    surest = 2 * np.log(known)
    return np.clip(log_odds, -surest, surest)


def guess(evidence: NDArray[np.float64], coins: NDArray[np.integer]) -> Score:
    """Guess balanced coins (network,) from one number for each network, and score the guesses.

    Each half of the networks is guessed by a discriminant fitted on the other. Any guesser's expected log-loss is at
    least H(coin|W), so the score's information is in expectation at most I(coin;W). It can be negative.
    """
    first = slice(None, len(coins) // 2)
    second = slice(len(coins) // 2, None)

    halves = []
    for known, unknown in ((first, second), (second, first)):
        log_odds = _log_odds(evidence[known], coins[known], evidence[unknown])
        halves.append(log_odds * (2 * coins[unknown] - 1))
    log_odds_of_truth = np.concatenate(halves)

    log_loss_bits = np.logaddexp(0, -log_odds_of_truth).mean() / np.log(2)
    accuracy = (1 + np.sign(log_odds_of_truth).mean()) / 2  # even odds count as half right
    return Score(information=float(1 - log_loss_bits), accuracy=float(accuracy))


def _samples(sampler: Sampler, examples: int, game: int) -> NDArray[np.uint32]:
    """Return the game's two samples as rows (side of the coin, example)."""
    return np.stack([sampler.draw_rows(examples, "game sample", game, side) for side in (0, 1)])


def _coins(sampler: Sampler) -> NDArray[np.int64]:
    """Return each network's coin. They alternate, so each half of the networks is balanced."""
    return np.arange(sampler.bounds.game_networks) % 2


def _start(sampler: Sampler, examples: int, game: int) -> Ensemble:
    """Draw the untrained networks, each with the sample that its coin picks."""
    samples = _samples(sampler, examples, game)
    return sampler.draw_ensemble(samples[_coins(sampler)], "game", game)


def _measure(sampler: Sampler, examples: int, game: int, ensemble: Ensemble) -> NDArray[np.float64]:
    """Play the game at each level of noise, and return a ``GameSummary`` for each as a row."""
    rows = _samples(sampler, examples, game).ravel()
    coins = _coins(sampler)
    networks = np.arange(len(coins))

    unit_noise = sampler.stream("game noise", game).standard_normal(ensemble.parameters.shape, np.float32)
    unit_noise *= sampler.trainable  # noise could make a running variance negative

    def play(noise: float) -> GameSummary:
        predictions = sampler.predict(ensemble.parameters + noise * unit_noise, rows)
        errors = sampler.errors(predictions, rows).reshape(len(coins), 2, examples)
        sample_errors = errors.mean(axis=2).astype(np.float64)  # (network, side of the coin)

        # A network tends to err less on the sample that it trained on.
        score = guess(evidence=sample_errors[:, 0] - sample_errors[:, 1], coins=coins)

        training_error = sample_errors[networks, coins].mean()
        test_error = sample_errors[networks, 1 - coins].mean()
        return GameSummary(score.information, score.accuracy, error=test_error, gap=test_error - training_error)

    return np.array(parallel_map(play, sorted(sampler.bounds.game_noises)))


def trials(sampler: Sampler) -> list[Trial]:
    """Plan a trial for each sample size and game."""
    shape = (len(sampler.bounds.game_noises), len(GameSummary._fields))
    return sampler.plan_trials(
        _start, _measure, shape, draws=sampler.bounds.games, networks=sampler.bounds.game_networks
    )


def collect(sampler: Sampler, measured: list[Measured]) -> xr.Dataset:
    """Average the trials' summaries over the games."""
    noises = sorted(sampler.bounds.game_noises)
    summaries = np.array([trial["summary"] for trial in measured])
    summaries = summaries.reshape(len(sampler.sizes), sampler.bounds.games, len(sampler.epochs), len(noises), -1)
    by_field = summaries.transpose(4, 0, 2, 3, 1)
    games = dict(zip(GameSummary._fields, by_field, strict=True))  # each (size, epoch, noise, game)

    information = mean_over_draws(games["information"], limits=(-np.inf, 1))
    accuracy = mean_over_draws(games["accuracy"], limits=(0, 1))
    error = mean_over_draws(games["error"], limits=(0, 1))
    gap = mean_over_draws(games["gap"], limits=(-1, 1))

    by_noise = partial(variable, noise_dimension="game_noise")
    return xr.Dataset(
        {
            "guess_information": by_noise(
                information,
                "1 − the guesser's held-out log-loss: an estimate from below of I(coin;W | samples)",
                units="bits",
            ),
            "guess_accuracy": by_noise(accuracy, "the guesser's held-out accuracy"),
            "guess_error": by_noise(error, "error of the noisy weights on the sample that was not trained on"),
            "guess_gap": by_noise(gap, "that error minus their training error"),
        },
        coords={"game_noise": noises},
    )
