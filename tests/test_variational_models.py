"""Each model of the variational estimator against a slow, independent reference."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import pdist
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t

from ibrun.estimators.variational.bounds import density_ratios
from ibrun.estimators.variational.cross_fitting import mean_and_error, split_rows, stack
from ibrun.estimators.variational.densities import (
    DEGREES_OF_FREEDOM,
    OWN_DIRECTIONS,
    ClusterMixture,
    GaussianClasses,
    principal_coordinates,
    student_log_density,
)
from ibrun.estimators.variational.kernels import exp
from ibrun.estimators.variational.logistic import LogisticProbe

NOISE = 0.3
PRIOR = np.full(3, 1 / 3)


class Layer:
    """Three classes in principal coordinates, and five noisy rows to evaluate a model at."""

    def __init__(self, units, rows=900):
        self.generator = np.random.default_rng(units)
        self.classes = np.arange(rows) % 3
        means = self.generator.normal(size=(units, 3)) / units**0.5
        spreads = np.linspace(0.5, 2, units)[:, None]
        self.values = (means[:, self.classes] + spreads * self.generator.normal(size=(units, rows))).astype(np.float32)
        self.points, self.moments = principal_coordinates(self.values, self.classes, np.arange(rows))

        draws = self.generator.standard_normal((len(self.points), 5), np.float32)
        self.query = (self.points[:, :5].copy(), draws, self.classes[:5], np.array([NOISE]))
        self.noisy = (self.points[:, :5] + NOISE**0.5 * draws).T
        self.constant = len(self.points) / 2 * np.log(2 * np.pi * NOISE)  # which the models leave out


@pytest.mark.parametrize("units", [3, 600])
def test_principal_coordinates_keep_all_distances(units):
    layer = Layer(units)
    np.testing.assert_allclose(pdist(layer.points.T[:40]), pdist(layer.values.T[:40]), rtol=1e-4)


@pytest.mark.parametrize("units", [3, OWN_DIRECTIONS + 9])
def test_gaussian_classes_are_a_normalised_mixture(units):
    layer = Layer(units)
    model = GaussianClasses(layer.points, layer.classes, PRIOR, layer.moments)
    joint = []
    for label, rotation in enumerate(model.rotations):
        covariance = np.diag(np.r_[model.variances[label], model.shared_variances] + NOISE)
        own = slice(len(rotation))
        covariance[own, own] = rotation.T @ covariance[own, own] @ rotation
        mean = np.r_[rotation.T @ model.means[label, :, 0], model.further_means[label]]
        joint.append(np.log(PRIOR[label]) + multivariate_normal(mean, covariance).logpdf(layer.noisy))

    log_density, label_probability = model.predict(*layer.query)
    np.testing.assert_allclose(log_density[0] - layer.constant, logsumexp(joint, axis=0), atol=1e-3)
    np.testing.assert_allclose(label_probability[0], softmax(joint, 0)[layer.classes[:5], range(5)], atol=1e-4)


def test_clusters_are_a_normalised_mixture():
    layer = Layer(7)
    model = ClusterMixture(layer.points, layer.classes, PRIOR, layer.generator)
    assert np.exp(model.log_weights).sum() == pytest.approx(1)
    gaussians = [multivariate_normal(*each) for each in zip(model.centres, model.variances + NOISE, strict=True)]
    joint = model.log_weights[:, None] + [gaussian.logpdf(layer.noisy) for gaussian in gaussians]
    posterior = model.label_probabilities.T @ softmax(joint, axis=0)

    log_density, label_probability = model.predict(*layer.query)
    np.testing.assert_allclose(log_density[0] - layer.constant, logsumexp(joint, axis=0), atol=1e-3)
    np.testing.assert_allclose(label_probability[0], posterior[layer.classes[:5], range(5)], atol=1e-4)


def test_the_heavy_tail_is_a_normalised_students_t():
    layer = Layer(7)
    points, draws, _, noises = layer.query
    expected = multivariate_t(shape=np.diag(layer.moments.total + NOISE), df=DEGREES_OF_FREEDOM).logpdf(layer.noisy)
    found = student_log_density(points, draws, layer.moments.total, noises)
    np.testing.assert_allclose(found[0] - layer.constant, expected, atol=1e-3)


def test_the_probe_nears_the_maximum_likelihood_and_is_normalised():
    layer = Layer(4, rows=3000)
    probe = LogisticProbe(layer.points, layer.classes, PRIOR, layer.moments)

    def loss(parameters):
        logits = parameters[:12].reshape(3, 4) @ layer.points + parameters[12:, None]
        return np.mean(logsumexp(logits, axis=0) - logits[layer.classes, range(3000)])

    best = minimize(loss, np.zeros(15)).fun
    assert best < np.log(3) - 0.1
    assert loss(np.r_[probe.weights.ravel(), probe.biases.ravel()]) == pytest.approx(best, abs=2e-3)

    points, draws, _, noises = layer.query
    by_class = [probe.predict(100 * points, draws, np.full(5, label), noises) for label in range(3)]
    np.testing.assert_allclose(sum(by_class), 1, atol=1e-4)


def test_the_vectorised_exponential_has_five_digits_and_cuts_off_tiny_results():
    exponents = np.linspace(-29.9, 79, 5000, dtype=np.float32)
    np.testing.assert_allclose([exp(x) for x in exponents], np.exp(exponents, dtype=np.float64), rtol=1e-5)
    assert [exp(np.float32(x)) for x in (0, -30.1, -100, -1e30)] == [1, 0, 0, 0]


def test_density_ratios_match_a_direct_sum():
    generator = np.random.default_rng(0)
    points = generator.standard_normal((7, 700), np.float32)
    weights = generator.random((4, 700))
    draws = generator.standard_normal((7, 300), np.float32)
    noises = np.array([10, 0.5, 1e-6])
    counts = np.array([400, 700, 700])
    found = density_ratios(points, weights, np.arange(300), draws, noises, counts)
    for sums, noise, count in zip(found, noises, counts, strict=True):
        noisy = points[:, :300] + np.sqrt(noise) * draws
        exponents = -np.square(noisy[..., None] - points[:, None, :count]).sum(axis=0) / (2 * noise)
        ratios = np.exp(exponents - np.diagonal(exponents)[:, None])
        np.testing.assert_allclose(sums, weights[:, :count] @ ratios.T, rtol=1e-4)


def test_stacking_never_uses_a_parts_own_rows():
    """One model is right on the first part alone, and the other on the second, so each part gets the wrong one."""
    is_first = np.arange(200) < 100
    likelihoods = np.float32([[np.where(is_first, 0.9, 0.1)], [np.where(is_first, 0.1, 0.9)]])
    averages, validation = stack(likelihoods, np.array([0, 100, 200]))
    np.testing.assert_allclose(averages, 0.1, atol=0.01)
    np.testing.assert_allclose(validation, 100 * np.log(0.9), atol=0.5)


@pytest.mark.parametrize("scored", [30, 300])
def test_no_group_is_on_both_sides_of_a_fold_or_of_a_part(scored):
    generator = np.random.default_rng(0)
    groups = generator.integers(300, size=1500)
    split = split_rows(groups, groups < scored, generator)
    used = groups[split.rows]
    for fold in split.folds:
        parts = [set(part) for part in np.split(used[fold.scored], fold.edges[1:-1])]
        assert sum(map(len, parts)) == len(set(used[fold.scored]))
        assert not set(used[fold.fitted]) & set(used[fold.scored])
    assert sorted(np.concatenate([split.rows[fold.scored] for fold in split.folds])) == [
        *np.flatnonzero(groups < scored)
    ]


def test_duplicates_do_not_narrow_a_standard_error():
    terms = np.random.default_rng(0).normal(size=50)
    found = mean_and_error(terms.repeat(7), np.arange(50).repeat(7))
    assert found == pytest.approx((terms.mean(), terms.std(ddof=1) / 50**0.5))


@pytest.mark.parametrize("seed", range(6))
def test_the_probe_converges_on_a_saturated_softmax(seed):
    """Here Newton's step overshoots, and without damping the weights grow until they overflow."""
    generator = np.random.default_rng(seed)
    classes = generator.integers(10, size=5000)
    logits = 3 * generator.normal(size=(10, 5000)) + 12 * np.eye(10)[:, classes]
    classes = np.where(generator.random(5000) < 0.01, (classes + 1) % 10, classes)
    points, moments = principal_coordinates(softmax(logits, axis=0).astype(np.float32), classes, np.arange(5000))
    probe = LogisticProbe(points, classes, np.full(10, 0.1), moments)
    fitted = probe.weights @ points + probe.biases
    assert np.mean(logsumexp(fitted, axis=0) - fitted[classes, range(5000)]) < 0.2
