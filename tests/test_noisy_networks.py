"""Noisy layers in both engines, and the bounds on their information against known values."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import entr, softmax

from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError
from ibrun.estimators.binning import Binning
from ibrun.estimators.estimator import DataFacts, check_sampling
from ibrun.estimators.labels import arrange_labels
from ibrun.estimators.mixture import Mixture
from ibrun.estimators.mixture.sums import densities, diagonal_mixtures, single_gaussians
from ibrun.models.activations import ACTIVATIONS, LINEAR, SOFTMAX
from ibrun.models.feedforward import Feedforward
from ibrun.models.model import Conditional, Gaussians, MeasuredLayer, Sampler
from ibrun.simd.random import normals
from ibrun.training.engine import draw_ensemble
from ibrun.training.fused.engine import FusedEngine
from ibrun.training.objectives.cross_entropy import CrossEntropy
from ibrun.training.optimizers.sgd import SGD
from ibrun.training.randomness import batch_order, layer_noise_seeds
from ibrun.training.torch_engine import TorchEngine

COMPLETE = DataFacts(exhaustive=True, complete=True)


def dataset(inputs, labels, classes=2):
    return Dataset(np.asarray(inputs, np.float32), one_hot(np.asarray(labels), classes), tuple("abc"[:classes]))


def random_data(rows=300, features=3, classes=2):
    inputs = np.random.default_rng(0).normal(size=(rows, features))
    return dataset(inputs, np.digitize(inputs[:, 0], [0, 1][: classes - 1]), classes)


def with_weights(data, activation, noise, *matrices):
    widths = tuple(len(matrix[0]) for matrix in matrices[:-1])
    network = Feedforward(widths=widths, activation=activation, noise=noise).build(data)
    parameters = np.zeros(network.size, np.float32)
    for layer, matrix in zip(network.layers, matrices, strict=True):
        parameters[layer.weights] = np.ravel(matrix)
    return network, parameters


def bounds(network, parameters, data, seed=0, **keys):
    sampler = network.sampler(parameters, data.inputs)
    labels = arrange_labels(data.targets)
    estimator = Mixture(**{"facts": COMPLETE} | keys)
    return estimator.estimate_network(sampler, network.measured_layers, labels, np.random.default_rng(seed))


def test_normals_are_standard_and_independent():
    seeds = np.random.default_rng(0).integers(2**32, size=(2, 40_000), dtype=np.uint32)
    values = normals(seeds, 5)
    assert stats.kstest(values.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(np.r_[values, values**2]) - np.eye(10)).max() < 0.02
    assert np.array_equal(normals(seeds[:, 7:20].copy(), 3), values[:3, 7:20])


@pytest.mark.parametrize("full", [False, True])
def test_densities_match_scipy(full):
    generator = np.random.default_rng(0)
    units, rows, count = 3, 9, 37
    points = generator.normal(size=(units, count)).astype(np.float32)
    targets = softmax(generator.normal(size=(rows, 2)), axis=1).astype(np.float32)
    owners = generator.integers(rows, size=count)
    references = generator.normal(size=count)
    means = generator.normal(size=(units, rows, 1 if full else 2))
    if full:
        factors = generator.normal(size=(rows, units, 5))
        covariances = (factors @ factors.mT)[:, None]
        mixtures = single_gaussians(Gaussians(means[..., 0], np.moveaxis(covariances[:, 0], 0, -1)))
    else:
        scales = generator.uniform(0.5, 2, means.shape)
        covariances = np.einsum("urp,uv->rpuv", scales**2, np.eye(units))
        mixtures = diagonal_mixtures(means, scales)

    expected = np.zeros((rows, count))
    for row, gaussian in np.ndindex(means.shape[1:]):
        expected[row] += stats.multivariate_normal(means[:, row, gaussian], covariances[row, gaussian]).pdf(points.T)
    expected *= (2 * np.pi) ** (units / 2) / means.shape[2] / np.exp(references)

    found = densities(mixtures, targets, points, owners, references)
    assert found.own == pytest.approx(expected[owners, np.arange(count)], rel=1e-4)
    expected[owners, np.arange(count)] = 0
    assert found.others == pytest.approx(targets.T @ expected, rel=1e-4)


@pytest.mark.parametrize(("noise", "bits"), [(0.5, 0.91282), (1, 0.48594), (2, 0.16075)])
def test_a_binary_channel_carries_its_known_information(noise, bits):
    data = dataset([[-1], [1]], [0, 1])
    network, parameters = with_weights(data, "linear", noise, [[1]], [[0, 3]])
    for layer in bounds(network, parameters, data, draws=10**5).values():
        for name in ("mi_xt", "mi_xt_lower", "mi_ty", "mi_ty_upper"):
            assert layer[name] == pytest.approx(bits, abs=0.005)


def test_the_log_determinant_of_a_linear_network_lies_within_the_bounds():
    quantiles = stats.norm.ppf(stats.qmc.Sobol(2, rng=0).random(1024))
    data = dataset(quantiles, (quantiles[:, 0] > 0).astype(int))
    matrices = [
        np.array(matrix) for matrix in ([[1, 0.5, 0], [0, 1, -1]], [[1, 0], [0.5, 1], [0, -2]], [[0, 1], [1, 0]])
    ]
    network, parameters = with_weights(data, "linear", 0.5, *matrices)
    found = bounds(network, parameters, data, draws=4096, passes=4, own_passes=128)

    signal = np.cov(quantiles.T, bias=True)
    noise = np.zeros((2, 2))
    for number, matrix in enumerate([*matrices[:2], np.diff(matrices[2])]):
        signal = matrix.T @ signal @ matrix
        noise = matrix.T @ noise @ matrix + (0.25 * np.eye(len(signal)) if number < 2 else 0)
        bits = np.log2(np.linalg.det(signal + noise) / np.linalg.det(noise)) / 2
        layer = found[number]
        assert layer["mi_xt_lower"] - 3 * layer["mi_xt_error"] < bits < layer["mi_xt"] + 3 * layer["mi_xt_error"]
        assert layer["mi_xt"] - layer["mi_xt_lower"] < 0.1
        assert layer["mi_xt_error"] < 0.03


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_bounds_hold_for_a_nonlinear_chain_even_with_few_passes(activation):
    """The second layer's information is integrated on a grid."""
    inputs = np.linspace(-0.6, 0.6, 8)
    data = dataset(inputs[:, None], [0, 0, 1, 0, 1, 1, 0, 1])
    network, parameters = with_weights(data, activation, 0.1, [[1]], [[4]], [[0, 1]])
    function = ACTIVATIONS[activation].function
    first = np.linspace(-1.5, 1.5, 601)
    second = np.linspace(-2, 7, 901)
    channel = stats.norm.pdf(first, function(inputs)[:, None], 0.1) @ stats.norm.pdf(
        second, function(4 * first)[:, None], 0.1
    )
    channel /= channel.sum(axis=1, keepdims=True)
    by_class = data.targets.T @ channel / 4
    marginal = entr(channel.mean(axis=0)).sum()
    mi_xt = (marginal - entr(channel).sum(axis=1).mean()) / np.log(2)
    mi_ty = (marginal - entr(by_class).sum(axis=1).mean()) / np.log(2)

    for passes, own_passes, widest in ((2, 8, 1.5), (64, 128, 0.08)):
        runs = [bounds(network, parameters, data, seed, passes=passes, own_passes=own_passes)[1] for seed in range(30)]
        mean = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
        assert mean["mi_xt_lower"] - 0.025 < mi_xt < mean["mi_xt"] + 0.025
        assert mean["mi_ty"] - 0.015 < mi_ty < mean["mi_ty_upper"] + 0.015
        assert mean["mi_xt"] - mean["mi_xt_lower"] < widest


def test_a_layer_that_ignores_its_input_holds_nothing():
    data = random_data(classes=3)
    network, parameters = with_weights(data, "tanh", 0.1, np.zeros((3, 2)), np.eye(2), np.eye(2, 3))
    for layer in bounds(network, parameters, data).values():
        assert layer["mi_xt"] < 0.03
        assert layer["mi_ty_upper"] < 0.01


@pytest.mark.parametrize("activation", ["gelu", "silu", "softplus"])
def test_wide_layers_get_ordered_bounds_below_the_entropies(activation):
    data = random_data(rows=64, classes=3)
    network = Feedforward(widths=(40, 200, 2), activation=activation, noise=0.05).build(data)
    found = bounds(network, network.initial_parameters(np.random.default_rng(0)), data, draws=64, own_passes=32)
    assert found[1]["mi_xt_lower"] > 5
    for layer in found.values():
        assert 0 <= layer["mi_xt_lower"] <= layer["mi_xt"] <= 6
        assert 0 <= layer["mi_ty"] <= layer["mi_ty_upper"] <= np.log2(3)


def test_on_a_sample_the_labels_are_not_looked_up():
    data = random_data(rows=600)
    shuffled = dataset(data.inputs, np.random.default_rng(1).permutation(data.labels))
    network, parameters = with_weights(data, "tanh", 0.01, np.eye(3), np.eye(3), np.eye(3, 2))
    assert bounds(network, parameters, shuffled, own_passes=16)[1]["mi_ty"] > 0.9
    assert bounds(network, parameters, shuffled, own_passes=16, facts=DataFacts())[1]["mi_ty"] < 0.02
    assert bounds(network, parameters, data, own_passes=16, facts=DataFacts())[1]["mi_ty"] > 0.7


def test_noise_may_depend_on_the_input_and_a_softmax_need_not_be_gaussian():
    class Widths(Sampler):
        """T is narrow for one input, and wide for the other."""

        def draw(self, rows, generator):
            scales = np.float32([[0.1, 1]])[:, rows]
            return [Conditional(0 * scales, scales), Conditional(np.log(np.float32([[0.7, 0.3], [0.3, 0.7]]))[:, rows])]

    layers = [
        MeasuredLayer("T", 1, LINEAR, is_stochastic=True),
        MeasuredLayer("output", 2, SOFTMAX, is_stochastic=True),
    ]
    labels = arrange_labels(np.eye(2))
    found = Mixture(draws=20_000, facts=COMPLETE).estimate_network(Widths(), layers, labels, np.random.default_rng(0))

    channel = stats.norm.pdf(np.linspace(-8, 8, 4001), 0, [[0.1], [1]]) * 0.004
    bits = (entr(channel.mean(axis=0)).sum() - entr(channel).sum() / 2) / np.log(2)
    assert found[0]["mi_xt"] == pytest.approx(bits, abs=0.015)
    assert found[1]["mi_xt"] == found[0]["mi_xt"]
    assert found[1]["mi_ty"] == pytest.approx(np.log2(1.4))


@pytest.fixture(scope="module")
def noisy():
    data = random_data()
    network = Feedforward(widths=(4, 3), noise=0.3).build(data)
    return network, data, draw_ensemble(network, 0, np.tile(np.arange(290, dtype=np.uint32), (2, 1)))


def test_the_engines_take_the_same_steps_from_the_same_noise(noisy, monkeypatch):
    network, data, ensemble = noisy
    draws = []
    for step in range(4):
        epoch, position = divmod(step, 2)
        values = []
        for sample, key in zip(ensemble.samples, ensemble.keys, strict=True):
            order = sample.copy()
            batch_order(sample, key, epoch, order)
            rows = order[270 * position :][:270]
            seeds = np.empty((2, len(rows)), np.uint32)
            layer_noise_seeds(key, step, rows, seeds)
            values.append(normals(seeds, 7).T)
        draws += torch.tensor(np.array(values)).split([4, 3], dim=2)
    assert abs(np.corrcoef(draws[0].ravel(), draws[4].ravel())[0, 1]) < 0.1

    fused = FusedEngine(network, data).advance(copy.deepcopy(ensemble), SGD(lr=0.5), 270, np.array([4]))
    monkeypatch.setattr(torch, "randn_like", lambda _: draws.pop(0))
    engine = TorchEngine(network, data, CrossEntropy(), "cpu")
    assert fused == pytest.approx(engine.advance(copy.deepcopy(ensemble), SGD(lr=0.5), 270, np.array([4])), abs=2e-5)
    assert not draws


@pytest.mark.parametrize("fused", [True, False])
def test_noisy_training_resumes_exactly_and_probes_are_noisy(noisy, fused):
    network, data, start = noisy

    def engine():
        return FusedEngine(network, data) if fused else TorchEngine(network, data, CrossEntropy(), "cpu")

    whole = engine().advance(copy.deepcopy(start), SGD(lr=0.1), 64, np.array([12]))
    stopped = copy.deepcopy(start)
    engine().advance(stopped, SGD(lr=0.1), 64, np.array([7]))
    assert np.array_equal(engine().advance(stopped, SGD(lr=0.1), 64, np.array([12])), whole)

    rows = np.arange(300, dtype=np.uint32)
    first_layer = engine().probe(whole[0], rows, kept=range(300)).activations[0, :4]
    means = network.sampler(whole[0, 0], data.inputs).draw(rows, np.random.default_rng(0))[0].means
    assert (first_layer - means).std() == pytest.approx(0.3, rel=0.06)


def test_counting_is_refused_for_stochastic_layers_and_sampling_for_deterministic_ones(noisy):
    network, data, _ = noisy
    with pytest.raises(UserError, match="estimator=mixture"):
        check_sampling(Binning(), network.measured_layers)
    with pytest.raises(UserError, match=r"architecture\.noise"):
        check_sampling(Mixture(), Feedforward(widths=(3,)).build(data).measured_layers)


@pytest.mark.parametrize(
    "keys", [{"channels": (2,)}, {"batch_norm": True}, {"quantize_bits": 4}, {"depth": 0}, {"noise": 1e-9}]
)
def test_noise_that_cannot_be_measured_is_refused(keys):
    with pytest.raises(UserError, match=r"architecture\.noise"):
        Feedforward(**{"widths": (3,), "noise": 0.1} | keys)
