"""The bounds' formulas and measured terms, against analytic values and slow references."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import integrate, stats
from torch import nn

from ibrun import theory
from ibrun.bounds import formulas, guessing, prediction
from ibrun.bounds.gradients import step_in_next_epoch, update_directions
from ibrun.bounds.population import overlap_note, population_of, sample_sizes
from ibrun.bounds.presentation import count_below_gap
from ibrun.bounds.run import run
from ibrun.bounds.task import PARTS
from ibrun.bounds.trainer import EnsembleTrainer, mean_over_draws
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.models.feedforward import Feedforward
from ibrun.models.own_module import OwnModule
from ibrun.runner.checkpoint import Checkpoint
from ibrun.runner.task import build_task, complete_task
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.adam import Adam
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.optimizers.sgld import SGLD

GRADIENT_PARTS = {"lipschitz", "variance", "neu"}


def make_task(**keys):
    defaults = {"task": "generalization_bounds", "device": "cpu", "batch": {"size": 8}}
    return build_task(complete_task(defaults | {"optimizer": {"lr": 0.1, "clip": 1.0}} | keys))


def make_trainer(**keys):
    task = make_task(**keys)
    return EnsembleTrainer(task, task.load_data(), scratch=None, progress=None)


def run_job(task, data, scratch, progress):
    return run(task, SimpleNamespace(scratch=scratch), data, progress)


def last_values(task, folder):
    """Run the task, and return its values at the last epoch and the first size."""
    return run_job(task, task.load_data(), folder, lambda _: None).isel(estimate=0, size=0, epoch=-1)


@pytest.mark.parametrize(("n", "noise"), [(4, 0.2), (4, 2.0), (50, 0.1), (50, 1.0)])
def test_xu_and_raginsky_on_gaussian_mean_estimation(n, noise):
    """Z ~ N(0, 1) and W = mean + N(0, noise²), so I(S;W) = ½·log(1 + 1/(n·noise²)). The loss 1[w·z < 0] is within
    [0, 1]. It has mean ½ on the population and arccos(ρ)/π on the sample, with ρ the correlation of W and Z₁."""
    information = np.log1p(1 / (n * noise**2)) / 2
    gap = np.arcsin(1 / n / np.sqrt(1 / n + noise**2)) / np.pi
    rng = np.random.default_rng(0)
    z = rng.standard_normal((40_000, n))
    w = z.mean(1) + noise * rng.standard_normal(len(z))
    assert 0.5 - (w[:, None] * z < 0).mean() == pytest.approx(gap, abs=0.004)
    assert -np.log1p(-(np.corrcoef(w, z.mean(1))[0, 1] ** 2)) / 2 == pytest.approx(information, rel=0.03, abs=0.002)
    bound = formulas.xu_raginsky_bound(information, n)
    assert gap < bound < 2.5 * gap
    # W is also one Langevin step of size 1 on ½(w − z)² from w = 0, whose gradient has variance 1/n.
    assert information <= formulas.langevin_information(1 / n, 1, noise)


def test_the_constants_are_tight_in_the_limit_of_loud_noise():
    """The loss −z·sign(w) is 1-sub-Gaussian, with gap √(2/π)·ρ: the bound is √(π/2) times that."""
    n = 10
    noise = 100.0
    information = np.log1p(1 / (n * noise**2)) / 2
    gap = np.sqrt(2 / np.pi) / n / np.sqrt(1 / n + noise**2)
    assert formulas.xu_raginsky_bound(information, n, 1) / gap == pytest.approx(np.sqrt(np.pi / 2), rel=1e-4)
    assert formulas.langevin_information(1 / n, 1, noise) == pytest.approx(information, rel=1e-4)


@pytest.mark.parametrize("classes", [2, 9])
def test_pair_information_is_that_of_each_table(classes):
    rng = np.random.default_rng(1)
    predictions = rng.integers(classes, size=(30, 12, 2))
    coins = rng.integers(2, size=(30, 12))
    tables = np.zeros((12, classes, classes, 2))
    np.add.at(tables, (np.arange(12), predictions[..., 0], predictions[..., 1], coins), 1)
    slow = [theory.mutual_information(table.reshape(-1, 2)) * np.log(2) for table in tables]
    assert formulas.pair_information(predictions, coins, classes) == pytest.approx(slow)


def test_prediction_bound_of_a_memoriser_and_of_a_constant():
    coins = np.tile([[0], [1]], (10, 5))
    memorised = np.stack([1 - coins, coins], axis=-1)
    assert formulas.prediction_bound(formulas.pair_information(memorised, coins, 2)) == pytest.approx(1.17741)
    assert formulas.prediction_bound(formulas.pair_information(0 * memorised, coins, 2)) == 0


def results_of_a_known_learner(error_rates, networks, draws):
    """The learner fits its sample, and errs on the unseen example of pair i with the chance ``error_rates[i]``.

    An error gives the coin away and its absence tells nothing, so I(F_i;U_i) is exactly that chance times ln 2.
    """
    rng = np.random.default_rng(4)
    measured = []
    for _ in range(draws):
        coins = rng.integers(2, size=(networks, len(error_rates)))
        errs = rng.random(coins.shape) < error_rates
        errors = np.stack([errs & (coins == 1), errs & (coins == 0)], axis=-1).astype(int)  # every label is 0
        measured.append([prediction.summarise_draw(coins, errors, errors, errs.mean(axis=1), classes=2)])

    return prediction.average_draws(np.array([measured]), networks).isel(size=0, epoch=0, estimate=0)


@pytest.mark.parametrize(
    ("networks", "error_rate", "plug_in_share"),
    [(30, 0.01, 0.47), (30, 0.3, 1.0), (300, 0.001, 0.47), (300, 0.5, 1.0)],
)
def test_the_plug_in_can_fall_short_of_a_known_bound_and_the_pooled_estimate_does_not(
    networks, error_rate, plug_in_share
):
    true_bound = np.sqrt(2 * error_rate * np.log(2))
    found = results_of_a_known_learner(np.full(1000, error_rate), networks, draws=5)

    assert found.prediction_gap == pytest.approx(error_rate, rel=0.1)
    assert found.prediction_bound / true_bound == pytest.approx(plug_in_share, abs=0.04)
    assert "too low or too high" in found.prediction_bound.long_name
    assert 0.97 < found.prediction_pooled_bound / true_bound < 1.1


def test_the_pooled_estimate_is_looser_where_pairs_differ():
    """One pair in four always gives its coin away, and the others never do."""
    found = results_of_a_known_learner(np.tile([1, 0, 0, 0], 100), networks=30, draws=2)
    true_bound = np.sqrt(2 * np.log(2)) / 4
    assert found.prediction_pooled_bound == pytest.approx(2 * true_bound, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_the_pooled_estimate_is_in_expectation_above_the_bound_of_any_learner(seed):
    """The expectation of its square is summed exactly, over everything that four networks can do on one pair."""
    networks = 4
    channel = np.random.default_rng(seed).dirichlet(np.full(4, [0.1, 1, 30][seed % 3]), size=2)  # p(F | U)
    if seed == 0:
        channel = np.eye(2, 4)  # the memoriser, on which the uncorrected plug-in falls short
    information = theory.mutual_information(channel / 2) * np.log(2)

    cells = np.array(list(product(range(8), repeat=networks))).T  # (network, possibility)
    coins, outcomes = np.divmod(cells, 4)
    chances = (channel[coins, outcomes] / 2).prod(axis=0)
    estimates = formulas.pair_information(np.stack(np.divmod(outcomes, 2), axis=-1), coins, classes=2)

    assert chances @ formulas.pooled_prediction_bound(estimates, networks) ** 2 >= 2 * information


def test_intervals_over_five_draws_hold_the_true_mean_95_times_in_100():
    draws = np.random.default_rng(5).normal(size=(20_000, 5))
    _, low, high = mean_over_draws(draws, limits=(-np.inf, np.inf)).T
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.005)


def test_intervals_over_draws_stay_in_range_and_need_two_draws():
    assert mean_over_draws(np.array([0.1, 0.9]), limits=(0, 1)).tolist() == [0.5, 0, 1]
    assert np.isnan(mean_over_draws(np.array([0.1]), limits=(0, 1))[1:]).all()


@pytest.mark.parametrize("shift", [0.0, 1.0, 3.0])
def test_the_guesser_finds_the_jensen_shannon_divergence_of_two_gaussians(shift):
    coins = np.arange(40_000) % 2
    information, accuracy = guessing.guess(np.random.default_rng(2).normal(shift * coins), coins)
    loss = integrate.quad(lambda x: stats.norm.pdf(x) * np.logaddexp(0, shift * (x - shift / 2)), -12, 12)[0]
    assert information == pytest.approx(1 - loss / np.log(2), abs=0.01)
    assert accuracy == pytest.approx(stats.norm.cdf(shift / 2), abs=0.01)


def test_the_guesser_learns_nothing_from_noise_however_few_the_networks():
    rng = np.random.default_rng(3)
    coins = np.arange(8) % 2
    assert np.mean([guessing.guess(rng.normal(size=8), coins)[0] for _ in range(300)]) < 0


@pytest.mark.parametrize("engine", ["fused", "torch"])
@pytest.mark.parametrize("noise", [0, 0.05])
def test_terms_are_measured_on_the_steps_that_training_takes(noise, engine):
    trainer = make_trainer(engine=engine)
    keys = {"lr": 0.1, "clip": 0.2, "weight_decay": 0.1}
    optimizer = SGLD(**keys, noise=noise) if noise else SGD(**keys)
    ensemble = trainer.draw_ensemble(trainer.draw_rows(40, "test").reshape(2, 20), "test")
    trainer.engine.advance(ensemble, optimizer, 8, np.array([9]))

    before, batches = step_in_next_epoch(trainer.engine, ensemble, optimizer, 8, positions=np.array([2, 0]))
    snapshots = trainer.engine.advance(ensemble, optimizer, 8, np.array([10, 11, 12]))
    after = [snapshots[0, 2], snapshots[1, 0]]

    assert [len(batch) for batch in batches] == [4, 8]
    assert np.array_equal(before[0], snapshots[0, 1])
    for i in range(2):
        step = optimizer.lr * update_directions(trainer.engine, optimizer, before[i : i + 1], batches[i])[0]
        assert np.std(after[i] - before[i] + step) == pytest.approx(noise, rel=0.15, abs=1e-7)


def test_the_sampled_variance_sum_is_the_sum_over_every_step(tmp_path):
    bounds = {"parts": ["variance", "lipschitz"], "sizes": [20], "noises": [0.02]}
    trainer = make_trainer(epochs=100, repeats=30, bounds=bounds)
    optimizer = SGLD(lr=0.1, clip=1.0, noise=0.02)
    directions = partial(update_directions, trainer.engine, optimizer)
    samples = np.stack([trainer.draw_rows(20, "sample", network) for network in range(30)])
    ensemble = trainer.draw_ensemble(samples, "trajectory")

    total = 0
    for epoch in range(100):
        for position in range(3):
            parameters, batches = step_in_next_epoch(trainer.engine, ensemble, optimizer, 8, np.full(30, position))
            own = [directions(w[None], batch)[0] for w, batch in zip(parameters, batches, strict=True)]
            total += np.square(own - directions(parameters, trainer.reference_rows(0))).sum() / 30
        trainer.engine.advance(ensemble, optimizer, 8, np.array([3 * (epoch + 1)]))

    found = last_values(trainer.task, tmp_path).isel(noise=0)
    assert found.variance_bound == pytest.approx(np.sqrt(0.25 / 20 * 0.1**2 / 0.02**2 * total), rel=0.04)
    assert found.lipschitz_bound == pytest.approx(np.sqrt(0.25 / 20 * 300 * 0.1**2 / 0.02**2))


def test_neu_terms_where_the_update_is_all_weight_decay(tmp_path):
    """ḡ(w) = λw, so Γ_t = λ²·d·t·σ² after t steps, and V is next to nothing."""
    optimizer = {"lr": 0.1, "clip": 1e-9, "weight_decay": 0.5}
    trainer = make_trainer(epochs=10, repeats=20, optimizer=optimizer, bounds={"parts": ["neu"], "sizes": [16]})
    found = last_values(trainer.task, tmp_path)

    expected = np.sqrt(1 / 16 * 0.1**2 * 0.5**2 * trainer.engine.model.size * sum(range(20)))
    assert found.neu_sensitivity.values == pytest.approx(expected, rel=0.02)
    assert found.neu_variance.max() < 1e-4
    total = np.hypot(found.neu_variance, found.neu_sensitivity) + found.neu_output
    assert found.neu_bound.values == pytest.approx(total.values)


def test_neu_output_term_runs_from_nothing_to_the_whole_gap(tmp_path):
    bounds = {"parts": ["neu"], "sizes": [32], "sigmas": [1e-8, 10]}
    task = make_task(epochs=300, repeats=100, batch={"size": 32}, measure={"points": 2}, bounds=bounds)
    found = last_values(task, tmp_path)

    assert found.sgd_gap > 0.15
    assert found.neu_output.values == pytest.approx([0, float(found.sgd_gap)], abs=0.025)


def test_the_prediction_gap_is_that_of_each_network_on_its_own_sample(tmp_path, monkeypatch):
    bounds = {"parts": ["prediction"], "sizes": [16], "pair_draws": 1, "coin_draws": 70}
    trainer = make_trainer(dataset={"name": "symmetric_12bit_soft"}, epochs=300, batch={"size": 16}, bounds=bounds)
    trained = []
    train = EnsembleTrainer.train
    monkeypatch.setattr(EnsembleTrainer, "train", lambda *given: trained.append(given[1]) or train(*given))
    found = last_values(trainer.task, tmp_path)
    (ensemble,) = trained
    assert ensemble.step == 300

    predictions = trainer.engine.probe(ensemble.parameters, trainer.reference_rows(0)).predictions
    wrong = 1 - trainer.population.targets[np.arange(4096), predictions]
    gap = wrong.mean() - np.take_along_axis(wrong, ensemble.samples.astype(int), 1).mean()

    assert found.prediction_gap == pytest.approx(gap, abs=1e-5)
    assert max(gap, found.prediction_floor) < found.prediction_bound < found.prediction_pooled_bound


class OwnSGD(SGD):
    pass


class OwnLoss(CrossEntropy):
    pass


class OwnNetwork(Feedforward):
    pass


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ({}, set()),
        ({"optimizer": SGLD(lr=0.1, clip=1.0, noise=0.1)}, {"neu"}),
        ({"optimizer": SGD(lr=0.1)}, {"lipschitz"}),
        ({"optimizer": Adam(lr=0.1, clip=1.0)}, GRADIENT_PARTS),
        ({"optimizer": OwnSGD(lr=0.1, clip=1.0)}, GRADIENT_PARTS),
        ({"objective": OwnLoss()}, GRADIENT_PARTS),
        ({"architecture": OwnNetwork(widths=(4,))}, GRADIENT_PARTS),
    ],
)
def test_theorems_are_refused_where_their_conditions_may_fail(options, refused):
    task = replace(make_task(), **options)
    assert set(task.chosen.refused) == refused
    assert set(task.chosen.parts) == set(PARTS) - refused
    assert ("bounds.sigmas" in task.idle_keys()) == ("neu" in refused)

    for part in refused:
        with pytest.raises(UserError, match=f"{part} bound"):
            replace(task, bounds=replace(task.bounds, parts=(part,))).check(None, task.load_data())


def normalised_network(inputs, classes):
    network = nn.Sequential(nn.Linear(inputs, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, classes))
    network.register_buffer("mask", torch.tensor([-torch.inf]))  # as attention has
    return network


def test_a_users_module_gets_the_prediction_bound_and_the_game(tmp_path):
    bounds = {"sizes": [16], "pair_draws": 1, "coin_draws": 10, "games": 1, "game_networks": 8, "game_noises": [0]}
    task = make_task(epochs=30, measure={"points": 2}, optimizer={"lr": 0.5}, bounds=bounds)
    task = replace(task, architecture=OwnModule(function=normalised_network, keywords={}))
    found = last_values(task, tmp_path)

    assert set(task.chosen.refused) == GRADIENT_PARTS
    assert 0.1 < found.prediction_gap < found.prediction_bound
    assert found.guess_accuracy == 1
    assert EnsembleTrainer(task, task.load_data(), None, None).trainable.sum() == 13 * 16 + 2 * 16 + 17 * 2


def test_divergence_fails_the_job(tmp_path):
    optimizer = {"lr": 1e30, "weight_decay": 1e5}
    with pytest.raises(UserError, match="diverged at n = 16"):
        last_values(make_task(epochs=5, repeats=2, optimizer=optimizer, bounds={"sizes": [16]}), tmp_path)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_run_that_is_stopped_again_and_again_gives_the_same_numbers(tmp_path, monkeypatch, optimizer):
    bounds = {"sizes": [24], "noises": [0.01], "sigmas": [0.01], "pair_draws": 2, "coin_draws": 10}
    bounds |= {"games": 2, "game_networks": 8, "game_noises": [0, 1]}
    keys = {"name": optimizer, "lr": 0.1, "clip": 1.0}
    task = make_task(epochs=6, repeats=4, measure={"points": 3}, optimizer=keys, bounds=bounds)
    data = task.load_data()
    unbroken = run_job(task, data, tmp_path / "unbroken", lambda _: None)

    # Save after the fifth chunk of every seven, and die two chunks later, with work that no checkpoint holds.
    chunks = []
    monkeypatch.setattr(Checkpoint, "due", property(lambda _: len(chunks) % 7 == 4))

    def die_now_and_then(fraction):
        chunks.append(fraction)
        if len(chunks) % 7 == 0 and fraction < 0.9:
            raise KeyboardInterrupt

    for _ in range(100):
        with suppress(KeyboardInterrupt):
            resumed = run_job(task, data, tmp_path / "broken", die_now_and_then)
            break

    assert len(chunks) > 14
    xr.testing.assert_identical(resumed, unbroken)


def test_the_population_is_the_pool_of_the_chosen_classes():
    data = Dataset(np.arange(8, dtype=np.float32)[:, None], one_hot(np.arange(8) % 3, 3), ("a", "b", "c"), n_test=2)
    chosen = population_of(data, ["c", "a"])
    assert (chosen.inputs.ravel().tolist(), chosen.labels.tolist()) == ([0, 2, 3, 5], [1, 0, 1, 0])
    assert len(population_of(data, None).inputs) == 6


def rows_of_data(rows, exhaustive=False):
    return Dataset(np.zeros((rows, 1), np.float32), one_hot(np.arange(rows) % 2, 2), ("a", "b"), exhaustive=exhaustive)


@pytest.mark.parametrize(
    ("rows", "exhaustive", "sizes"),
    [
        (16, True, [128, 256, 512, 1024, 2048]),
        (60_000, False, [128, 256, 512, 1024, 2048]),
        (1797, False, [5, 11, 22, 44, 89]),
        (150, False, [3, 7]),
    ],
)
def test_default_samples_hold_few_of_the_rows_that_stand_in_for_a_population(rows, exhaustive, sizes):
    """A learner that only memorises has a gap that falls short of its gap on new data by the share in its sample."""
    data = rows_of_data(rows, exhaustive)
    assert sample_sizes(data, asked=None) == sizes
    assert overlap_note(data, sizes[-1]) is None


def test_sizes_that_the_rows_cannot_support_are_refused_by_default_and_noted_if_asked_for():
    data = rows_of_data(30)
    with pytest.raises(UserError, match="30 rows are too few"):
        sample_sizes(data, asked=None)

    assert sample_sizes(data, asked=[30, 5]) == [5, 30]
    assert "holds 64% of the 30 rows" in overlap_note(data, 30)


def test_a_bound_counts_as_below_the_gap_only_beyond_both_intervals():
    def cells(rows):
        return xr.DataArray(rows, dims=("cell", "estimate"), coords={"estimate": ["value", "low", "high"]})

    gaps = cells([[0.3, 0.25, 0.35], [-0.3, -0.35, -0.25], [0.3, 0.15, 0.45]])
    assert count_below_gap(cells([[0.1, 0.0, 0.2]] * 3), gaps) == 2
