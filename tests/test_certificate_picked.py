"""Certificates by sample compression: the bound, the preference property that it needs, and the held-out bound."""

import math
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
import xarray as xr
from scipy import stats
from scipy.spatial.distance import cdist

from ibrun.certificate import picked
from ibrun.certificate.pick_to_learn import RIDGE, KernelRidge, pick_to_learn, round_sizes
from ibrun.certificate.picked import picked_features
from ibrun.certificate.run import as_message, certify
from ibrun.certificate.sample import CLASSIFIERS, PICKED, CertificateSettings, draw_counted_sample
from ibrun.certificate.theorem import clopper_pearson_bound, compression_bound
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.runner.checkpoint import Checkpoint


def sample_of(data, examples=None, seed=0, **keys):
    return draw_counted_sample(data, examples or data.n_train, CertificateSettings(**keys), seed)


def run_picked(sample):
    classifier = picked.PickedClassifier("picked", sample, as_message(sample).inputs)
    for _ in classifier.computation.steps:
        classifier.computation.advance(seed=0)
    return classifier


def half_plane(rows, noise=0.0, **fields):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(rows, 2)).astype(np.float32)
    labels = (inputs[:, 0] > 0) ^ (rng.random(rows) < noise)
    return Dataset(inputs, one_hot(labels.astype(int), 2), ("left", "right"), **fields)


@pytest.mark.parametrize(("k", "n"), [(0, 1), (0, 50), (1, 2), (7, 60), (59, 60)])
@pytest.mark.parametrize("delta", [0.5, 1e-4])
def test_the_bound_solves_the_published_equation_in_exact_arithmetic(k, n, delta):
    def psi(error):
        terms = (Fraction(math.comb(m, k), math.comb(n, k)) / (1 - Fraction(error)) ** (n - m) for m in range(k, n))
        return Fraction(delta) / n * sum(terms)

    bound = compression_bound(k, n, math.log(delta))
    assert psi(bound - 1e-12) < 1 < psi(bound + 1e-12)


def test_the_bound_at_its_extremes():
    assert compression_bound(60, 60, math.log(0.05)) == compression_bound(0, 0, math.log(0.05)) == 1
    assert compression_bound(59, 60, -1000) == 1
    assert 1e-3 < compression_bound(10**4, 10**7, -1000) < 2e-3


@pytest.mark.parametrize(("k", "n"), [(1, 20), (30, 200), (700, 60_000)])
def test_the_bound_holds_and_is_nearly_tight_where_the_error_has_a_known_distribution(k, n):
    """The compression set is the k largest of n uniform numbers, which a new one changes with a Beta chance."""
    error = stats.beta(k, n - k + 1)
    assert error.isf(0.05) < compression_bound(k, n, math.log(0.05)) < error.isf(0.05 / n**2)


def test_the_bound_holds_where_the_compression_set_has_a_random_size():
    """The compression set holds each value that was seen, and the error is the chance of all the other values."""
    chances = np.full(1000, 1e-3)
    counts = np.random.default_rng(0).multinomial(30, chances, size=2000)
    errors = (counts == 0) @ chances
    bounds = np.array([compression_bound(k, 30, math.log(0.3)) for k in range(31)])
    assert 0 < np.mean(errors > bounds[(counts > 0).sum(axis=1)]) <= 0.3


def test_learning_in_rounds_gives_the_dense_kernel_ridge_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(80, 5)).astype(np.float32) / 3
    labels = rng.integers(3, size=30)
    model = KernelRidge(features, classes=3, capacity=30)
    for rows in np.split(np.arange(30), [1, 2, 9]):
        model.learn(rows, labels[rows])

    kernel = np.exp(-cdist(features, features[:30], "sqeuclidean"))
    weights = kernel @ np.linalg.inv(kernel[:30] + RIDGE * np.eye(30))
    assert model.scores == pytest.approx(weights @ (one_hot(labels, 3) - 1 / 3), abs=1e-5)
    assert model.variances == pytest.approx(1 - (weights * kernel).sum(axis=1), abs=1e-5)


def test_a_rows_scores_do_not_depend_on_the_other_rows_in_the_last_bit():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(301, 77)).astype(np.float32) / 9
    kept = np.concatenate([np.arange(90), rng.permutation(np.arange(90, 301))[:53]])

    whole, part = (KernelRidge(rows, classes=3, capacity=90) for rows in (features, features[kept]))
    for rows in np.split(np.arange(90), 18):
        whole.learn(rows, rows % 3)
        part.learn(rows, rows % 3)
    assert np.array_equal(whole.scores[kept], part.scores)
    assert np.array_equal(whole.variances[kept], part.variances)


@pytest.mark.parametrize("name", PICKED)
def test_an_images_features_do_not_depend_on_the_other_images_in_the_last_bit(name):
    images = torch.rand(270, 3, 9, 13, generator=torch.Generator().manual_seed(0))
    images[0] = 0
    kept = np.random.default_rng(0).permutation(270)[:37]

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a job
    whole, part = (picked_features(name, rows, seed=0) for rows in (images, images[kept]))
    torch.set_num_threads(threads)

    assert torch.equal(whole[kept], part)
    assert whole[1:].norm(dim=1).numpy() == pytest.approx(1, abs=1e-5)
    assert not whole[0].any()


@pytest.mark.parametrize("on_a_grid", [False, True])
@pytest.mark.parametrize("sizes", [[], [1] * 5, [1, 2, 3, 7, 7], [3] * 100])
def test_any_subset_that_holds_the_compression_set_gives_the_same_one(sizes, on_a_grid):
    """The grid has tied margins, copies of examples, and equal inputs with different labels."""
    rng = np.random.default_rng(len(sizes))
    features = rng.normal(size=(300, 3)).astype(np.float32)
    if on_a_grid:
        features = features.round()
    labels = np.digitize(features[:, 0], [-0.6, 0.6])
    labels[:10] = rng.integers(3, size=10)

    def run(rows):
        *_, last = pick_to_learn(features[rows], labels[rows], 3, sizes)
        examples = np.column_stack([features[rows], labels[rows]])
        return last, (examples[last.picks].tolist(), sorted(examples[last.compression_set].tolist()))

    whole, expected = run(np.arange(300))
    assert set(np.flatnonzero(whole.predictions != labels)) <= set(whole.compression_set)
    assert len(whole.compression_set) < 250

    for share in (0, 0.1, 0.5, 0.9, 1):
        subset = rng.permutation(np.union1d(whole.compression_set, np.flatnonzero(rng.random(300) < share)))
        part, found = run(subset)
        assert found == expected
        assert np.array_equal(part.predictions, whole.predictions[subset])


@pytest.mark.parametrize("labels", ["clean", "flipped", "soft"])
def test_picked_classifiers_break_their_certificates_in_at_most_delta_of_the_trials(labels):
    data = half_plane(500, noise=0.1 * (labels == "flipped"), exhaustive=True)
    if labels == "soft":
        data = replace(data, targets=0.1 + 0.8 * data.targets)

    found = []
    for seed in range(40):
        sample = sample_of(data, examples=200, seed=seed, effort=0.005)
        classifier = run_picked(sample)
        found.append([classifier.guarantee().certified_error, sample.errors(classifier.predictions, range(500)).mean()])

    certified, true = np.transpose(found)
    assert np.mean(true > certified) <= 0.05
    assert np.mean(certified - true) < 0.25


def test_with_random_labels_it_gives_up_early_with_a_true_bound(monkeypatch):
    learned = []
    learn = KernelRidge.learn
    monkeypatch.setattr(picked, "PATIENCE", 16)
    monkeypatch.setattr(KernelRidge, "learn", lambda *given: (learned.extend(given[1]), learn(*given)))

    classifier = run_picked(sample_of(half_plane(2000, noise=0.5)))
    assert len(learned) == 2 * classifier.is_picked.sum() + 16 < 200
    assert 0.5 < classifier.guarantee().certified_error < 0.6


def test_the_classifier_the_stopping_round_and_the_settings_for_images_are_paid_for():
    table = half_plane(100)
    images = replace(table, inputs=np.tile(table.inputs, 8), image_shape=(1, 4, 4))
    assert round_sizes(100) == [1] * 100
    assert sum(round_sizes(2048)) == 2048

    for data, settings in ((table, 1), (images, 48_600)):
        classifier = run_picked(sample_of(data))
        size = np.count_nonzero(
            classifier.is_picked | (classifier.predictions != data.labels)[sample_of(data).counted_rows]
        )
        expected = compression_bound(size, 100, math.log(0.05 / (len(CLASSIFIERS) * 101 * settings)))
        assert classifier.guarantee().certified_error == pytest.approx(expected)


def test_copies_do_not_tighten_the_bound_and_edges_between_classes_are_paid_for():
    once = half_plane(200)
    copied = replace(once, inputs=np.tile(once.inputs, (5, 1)), targets=np.tile(once.targets, (5, 1)))
    compression_rows = np.array([3, 203, 7, 950])
    log_delta = math.log(0.05 / len(CLASSIFIERS))

    def bound(data, **keys):
        return sample_of(data, **keys).certify_compression(data.labels, compression_rows, nats=0).certified_error

    assert bound(copied) == pytest.approx(compression_bound(3, 200, log_delta))
    assert bound(copied, independent_rows=True) == pytest.approx(compression_bound(4, 1000, log_delta))
    cut = bound(replace(copied, label_cuts=1), independent_rows=True)
    assert cut == pytest.approx(compression_bound(4, 999, log_delta - math.log(1000)))


def test_the_test_rows_change_the_held_out_bound_and_not_the_certificate():
    data = half_plane(400, n_test=100)
    spoiled = replace(data, inputs=data.inputs.copy())
    spoiled.inputs[300:] *= -2

    samples = [sample_of(each) for each in (data, spoiled)]
    first, second = (run_picked(sample) for sample in samples)
    assert first.guarantee().certified_error == second.guarantee().certified_error
    assert np.array_equal(first.is_picked, second.is_picked)

    errors = np.count_nonzero(first.predictions[300:] != data.labels[300:])
    assert stats.binom.cdf(errors, 100, samples[0].held_out_bound(first.predictions)) == pytest.approx(0.05)
    assert samples[1].held_out_bound(second.predictions) > 0.9


def test_the_held_out_bound_allows_for_copies_and_for_a_common_input():
    once = half_plane(60)
    rows = np.concatenate([np.arange(40), np.tile(np.arange(30, 60), 4)])
    copied = Dataset(once.inputs[rows], once.targets[rows], once.classes, n_test=120)
    assert sample_of(copied).held_out_bound(copied.labels) == pytest.approx(1 - 0.05 ** (1 / 20))
    assert sample_of(copied, independent_rows=True).held_out_bound(copied.labels) == pytest.approx(
        1 - 0.05 ** (1 / 120)
    )

    inputs = np.maximum(np.arange(-1000, 1000, dtype=np.float32), 0)[:, None]
    common = Dataset(inputs, one_hot((inputs[:, 0] == 0).astype(int), 2), ("rare", "common"))
    assert sample_of(common, examples=500).held_out_bound(np.zeros(2000, int)) > 0.5
    assert math.isnan(sample_of(common).held_out_bound(np.zeros(2000, int)))
    assert clopper_pearson_bound(5, 5, 0.05) == clopper_pearson_bound(0, 0, 0.05) == 1


def test_a_stopped_run_resumes_with_the_same_numbers(tmp_path, monkeypatch):
    sample = sample_of(half_plane(300, noise=0.03), classifiers=("picked",), effort=0.01)
    unbroken = certify(sample, 0, "cpu", tmp_path / "unbroken", lambda _: None)

    save = Checkpoint.save
    stops = []

    def save_and_die(checkpoint, state):
        save(checkpoint, state)
        if state["steps_done"] in (2, 15):
            stops.append(state["steps_done"])
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "due", True)
    monkeypatch.setattr(Checkpoint, "save", save_and_die)
    for _ in range(3):
        with suppress(KeyboardInterrupt):
            resumed = certify(sample, 0, "cpu", tmp_path / "broken", lambda _: None)

    assert stops == [2, 15]
    xr.testing.assert_identical(resumed, unbroken)


@pytest.mark.usefixtures("no_figures")
def test_the_command_on_a_table_prints_both_bounds_and_refuses_a_list_that_needs_images(ibrun_in):
    data = half_plane(300)
    np.savez("table.npz", x=data.inputs, y=data.labels)
    command = "experiment=certificate dataset=file dataset.path=table.npz certificate.effort=0.01"

    status, printed, _ = ibrun_in(f"{command} sample.fraction=0.7 output=out")
    assert status == 0
    assert "held-out bound" in printed
    assert "picked" in printed
    assert "picked_conv" not in printed

    status, _, error = ibrun_in(f"{command} certificate.classifiers=[picked_pixels]")
    assert status != 0
    assert "need images" in error
