"""The loss-difference bound, on learners whose information is known exactly."""

import numpy as np
import pytest
from scipy import stats

from ibrun import theory
from ibrun.bounds import formulas
from ibrun.bounds.prediction import summarise_draw
from ibrun.theory.generalisation import binary_kl, inverse_binary_kl


def summary_of_learner(training_rate, unseen_rate, networks=100, pairs=2000):
    """The learner errs on each training example with one chance, and on each unseen one with another."""
    rng = np.random.default_rng(0)
    coins = rng.integers(2, size=(networks, pairs))
    rates = np.where(coins[..., None] == np.arange(2), training_rate, unseen_rate)
    errors = (rng.random(rates.shape) < rates).astype(int)  # every label is 0
    return summarise_draw(coins, errors, errors, np.full(networks, unseen_rate), classes=2)


def exact_information(losses):
    """From the chances (training loss, unseen loss), by the full tables of the coin with the losses and with ΔL."""
    by_coin = np.stack([losses, losses.T]) / 2
    differences = np.stack([[np.trace(table, offset) for offset in (-1, 0, 1)] for table in by_coin])
    return [theory.mutual_information(table) * np.log(2) for table in (by_coin.reshape(2, 4), differences)]


def test_the_inverse_of_the_binary_kl():
    assert inverse_binary_kl(0, 0.3) == pytest.approx(1 - np.exp(-0.3))
    assert inverse_binary_kl([0.2, 1, 0.5, 0.1], [0, 1, np.inf, np.nan]) == pytest.approx([0.2, 1, 1, 1], abs=1e-7)

    observed, nats = np.random.default_rng(0).random((2, 50)) * 0.9
    chance = inverse_binary_kl(observed, nats)
    assert (chance > observed).all()
    assert (binary_kl(observed, chance) >= nats).all()
    assert stats.entropy([observed, 1 - observed], [chance, 1 - chance]) == pytest.approx(nats)


@pytest.mark.parametrize("rate", [0.02, 0.3, 1.0])
def test_a_learner_that_fits_its_sample_has_the_information_of_its_error_rate(rate):
    found = summary_of_learner(0, rate)
    assert found.loss_difference == pytest.approx(np.sqrt(2 * rate * np.log(2)), rel=0.02)


@pytest.mark.parametrize(("training", "unseen"), [(0.02, 0.06), (0.2, 0.5)])
def test_a_learner_that_also_errs_on_its_sample(training, unseen):
    in_losses, in_difference = exact_information(np.outer([1 - training, training], [1 - unseen, unseen]))

    found = summary_of_learner(training, unseen)
    assert found.loss_difference == pytest.approx(np.sqrt(2 * in_difference), rel=0.04)

    # With soft labels the errors are chances, and the information is that of labels drawn from them.
    assert formulas.loss_information(np.array([training]), np.array([unseen])) == pytest.approx(in_losses)


def test_a_learner_that_ignores_its_sample_has_bounds_near_zero():
    assert summary_of_learner(0.3, 0.3).loss_difference < 0.01
    assert summary_of_learner(0, 0).loss_difference == 0


@pytest.mark.parametrize("seed", range(20))
def test_the_bound_holds_for_any_law_of_the_two_losses(seed):
    counts = np.random.default_rng(seed).integers(1, [[400, 100], [20, 40]])
    training, unseen = np.divmod(np.repeat(np.arange(4), counts.ravel()), 2)
    gap = unseen.mean() - training.mean()

    information = formulas.loss_information(training, unseen)
    assert exact_information(counts / counts.sum()) == pytest.approx([information, information])
    assert formulas.loss_difference_bound(information) >= abs(gap)
