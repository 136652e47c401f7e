"""Estimators against analytic values and slow references."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import entropy

from ibrun.datasets.dataset import one_hot
from ibrun.errors import UserError
from ibrun.estimators.estimator import Estimator, LayerValues, OwnEstimator, split_layers
from ibrun.estimators.kde import kernel_sums, with_torch
from ibrun.estimators.labels import arrange_labels
from ibrun.models.activations import ACTIVATIONS, SOFTMAX, UNKNOWN
from ibrun.models.model import MeasuredLayer
from ibrun.options.building import from_keys
from ibrun.training.engine import batch_gradient_std

UNITS = ACTIVATIONS | {"softmax": SOFTMAX}
EIGHT_BITS = (-1, 2 / 255)
COUNTING = ["binning", "adaptive", "preactivation", "exact"]


def measure(rows, labels=None, name="binning", activation="tanh", levels=EIGHT_BITS, **keys):
    """``rows`` is (row, unit), or one unit's values. ``name`` may also be an estimator."""
    values = np.asarray(rows, np.float32).reshape(len(rows), -1)
    labels = np.zeros(len(values), int) if labels is None else np.asarray(labels)
    targets = labels if labels.ndim == 2 else one_hot(labels, labels.max() + 1)
    layer = MeasuredLayer("layer", values.shape[1], UNITS[activation], levels=levels)
    estimator = from_keys(Estimator, {"name": name} | keys, "estimator") if isinstance(name, str) else name
    estimate = estimator.estimate(
        LayerValues(layer, values.T[None].copy(), range(layer.units)), arrange_labels(targets)
    )
    assert estimate.keys() == estimator.variables.keys()
    return {key: bits[0] for key, bits in estimate.items()}


def plug_in(cells, targets):
    codes = np.unique(cells, axis=0, return_inverse=True)[1].ravel()
    joint = np.zeros((codes.max() + 1, targets.shape[1]))
    np.add.at(joint, codes, targets)
    h_t, h_y, h_ty = (entropy(p, base=2) for p in (joint.sum(1), joint.sum(0), joint.ravel()))
    return {"mi_xt": h_t, "mi_ty": h_t + h_y - h_ty}


@pytest.mark.parametrize(
    ("values", "settings", "bits"),
    [
        ([1.5, 2.5, 3.5, 4.5], {"activation": "relu"}, 2),
        ([-40, -3, 3, 40], {"activation": "linear"}, 2),
        ([0, 1e20, 2e20, 2e20], {"activation": "relu"}, 1.5),
        ([-1, -1.0000001], {}, 0),
        ([1, 0.9999999], {}, 0),
        ([1, 0.9999999], {"activation": "softmax"}, 0),
        ([1, 0.9999999], {"width": 0.5}, 0),
        ([-1, -1.0000001], {"name": "preactivation"}, 0),
        ([1, 0.9999999], {"name": "preactivation"}, 0),
        ([-0.01, 0.01, 0.069, 0.071], {"width": 0.07}, 1.5),
        ([0, 0, 1, 1, 2], {"activation": "relu"}, 1.521928),
        (list(itertools.product([0, 1], repeat=12)), {}, 12),
        (np.linspace(0, 1e4, 10_000), {"activation": "relu"}, np.log2(10_000)),
        ([0.99, 0.999, 0.9999, 0.99999], {"name": "adaptive", "bins": 4}, 2),
        ([0] * 6 + [1, 2], {"name": "adaptive", "bins": 3, "activation": "relu"}, entropy([6, 1, 1], base=2)),
        (np.tanh([0.1, 3.0, 4.0, 6.0]), {"name": "preactivation"}, 1),
        (np.arange(256) * (2 / 255) - 1, {"name": "exact"}, 8),
    ],
)
def test_known_entropies(values, settings, bits):
    assert measure(values, **settings)["mi_xt"] == pytest.approx(bits, abs=1e-6)


def test_information_is_in_bits():
    assert measure([0, 0, 1], [0, 1, 1])["mi_ty"] == pytest.approx(0.251629, abs=1e-6)


@pytest.mark.parametrize("unit", [0, 500, 1023])
def test_wide_rows_that_differ_in_one_bin_get_two_codes(unit):
    rows = np.full((2, 1024), 0.9)
    rows[1, unit] = 0.8
    assert measure(rows)["mi_xt"] == pytest.approx(1)


@pytest.mark.parametrize("name", [*COUNTING, "kde"])
@pytest.mark.parametrize("activation", ["tanh", "softmax"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_never_looks_like_compression(name, activation, bad):
    rows = np.random.default_rng(0).uniform(-1, 1, (50, 100))
    rows[7, 99] = bad
    assert np.isnan(list(measure(rows, name=name, activation=activation).values())).all()


@given(
    st.integers(0, 999), st.integers(1, 600), st.integers(1, 40), st.integers(1, 60), st.integers(1, 40), st.booleans()
)
def test_binning_equals_counting_unique_rows(seed, rows, units, bins, classes, soft):
    rng = np.random.default_rng(seed)
    values = rng.normal(0, 2, (rng.integers(1, rows + 1), units)).astype(np.float32)
    values = values[rng.integers(len(values), size=rows)]
    targets = rng.dirichlet(np.ones(classes), rows) if soft else one_hot(rng.integers(classes, size=rows), classes)
    cells = np.floor((values.astype(float) + 1) * bins / 2)
    assert measure(values, targets, activation="linear", bins=bins) == pytest.approx(plug_in(cells, targets), abs=1e-9)
    assert measure(values, targets, bins=bins) == pytest.approx(plug_in(cells.clip(0, bins - 1), targets), abs=1e-9)


@pytest.mark.parametrize("bins", [7, 300])
def test_adaptive_bins_hold_equal_shares_of_the_distinct_values(bins):
    rng = np.random.default_rng(0)
    values, labels = rng.normal(size=(900, 1)).astype(np.float32).clip(0), rng.integers(3, size=900)
    distinct, ranks = np.unique(values, return_inverse=True)
    expected = plug_in(((ranks + 1) * bins - 1) // len(distinct), one_hot(labels, 3))
    assert measure(values, labels, "adaptive", "relu", bins=bins) == pytest.approx(expected)


@pytest.mark.parametrize("name", COUNTING)
@pytest.mark.parametrize("confidence", [0.06, 0.0101])
def test_a_perfect_model_of_100_classes_holds_all_their_bits_however_unsure_it_is(name, confidence):
    labels = np.arange(300) % 100
    probabilities = np.where(one_hot(labels, 100), confidence, (1 - confidence) / 99)
    expected = {"mi_xt": np.log2(100), "mi_ty": np.log2(100)}
    assert measure(probabilities, labels, name, "softmax") == pytest.approx(expected)


def test_the_plain_grid_can_be_kept_for_the_output():
    labels = np.arange(100)
    probabilities = np.where(one_hot(labels, 100), 0.06, 0.94 / 99)
    assert measure(probabilities, labels, activation="softmax", keep_prediction=False)["mi_ty"] == pytest.approx(0)


@pytest.mark.parametrize("activation", ["tanh", "softsign", "sigmoid", "linear"])
def test_preactivation_bins_are_equal_before_the_nonlinearity(activation):
    preactivations = np.random.default_rng(0).uniform(-6, 6, (500, 2))
    labels = (preactivations.sum(axis=1) > 0).astype(int)
    expected = plug_in(np.floor((preactivations + 50) * 0.3), one_hot(labels, 2))
    values = UNITS[activation].function(preactivations)
    assert measure(values, labels, "preactivation", activation) == pytest.approx(expected)


@pytest.mark.parametrize("name", [*COUNTING, "kde"])
def test_a_layer_is_measured_alike_within_a_block_of_layers_and_snapshots(name):
    rng = np.random.default_rng(0)
    block = rng.uniform(0, 0.2, (2, 5, 80)).astype(np.float32)
    labels = rng.integers(3, size=80)
    layers = [
        MeasuredLayer(kind, units, UNITS[kind], levels=EIGHT_BITS) for kind, units in (("tanh", 2), ("softmax", 3))
    ]
    estimator = from_keys(Estimator, {"name": name}, "estimator")
    for layer, units in zip(split_layers(block, layers, "cpu"), (slice(0, 2), slice(2, 5)), strict=True):
        together = estimator.estimate(layer, arrange_labels(one_hot(labels, 3)))
        alone = measure(block[1, units].T, labels, name, layer.layer.name)
        assert {key: bits[1] for key, bits in together.items()} == alone


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [("exact", 10, "quantize_bits"), ("preactivation", 10, "cannot tell"), ("kde", 10**6, "at most")],
)
def test_what_cannot_be_measured_is_refused_before_training(name, rows, message):
    with pytest.raises(UserError, match=message):
        from_keys(Estimator, {"name": name}, "estimator").check([MeasuredLayer("layer", 3, UNKNOWN)], rows)


def test_a_users_estimator_gets_rows_and_classes_and_must_return_a_pair():
    def weighted_sum(activations, labels, factor):
        return factor * activations[:, 1] @ labels, len(activations)

    own = OwnEstimator(function=weighted_sum, keywords={"factor": 2})
    assert measure([[1, 2], [3, 4], [5, 6]], [2, 0, 1], own) == {"mi_xt": 20, "mi_ty": 3}
    assert np.isnan(measure([[1, np.nan]], [0], own)["mi_xt"])
    with pytest.raises(UserError, match="Return two numbers"):
        measure([0, 1], [0, 1], OwnEstimator(function=lambda *_: 1.0, keywords={}))


def test_kernel_bounds_of_two_points():
    found = measure([0, 1], [0, 1], "kde", variance=0.1)
    assert [found["mi_xt_lower"], found["mi_xt"]] == pytest.approx([0.636543, 0.990312], abs=1e-6)
    assert [found["mi_ty_lower"], found["mi_ty"]] == pytest.approx([0.636543, 0.990312], abs=1e-6)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("units", "offset"), [(3, 0), (20, 1), (130, 50)])
def test_kernel_bounds_stay_right_in_float32_with_a_narrow_kernel(units, offset, soft):
    rng = np.random.default_rng(0)
    values = (offset + rng.normal(0, 0.08 / units**0.5, (701, units))).astype(np.float32)
    targets = rng.dirichlet([0.3] * 3, 701) if soft else one_hot(rng.integers(3, size=701), 3).astype(float)
    squares = cdist(values.astype(float), values.astype(float), "sqeuclidean")

    def bound(c, weights):
        return (
            -weights @ logsumexp(-squares / (c * 0.001), b=weights / weights.sum(), axis=1) / weights.sum() / np.log(2)
        )

    expected = {}
    for suffix, c in (("", 2), ("_lower", 8)):
        expected[f"mi_xt{suffix}"] = whole = bound(c, np.ones(701))
        expected[f"mi_ty{suffix}"] = whole - sum(column.mean() * bound(c, column) for column in targets.T)
    assert 1 < expected["mi_xt_lower"] < expected["mi_xt"] < 9
    assert measure(values, targets, "kde", variance=0.001) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("count", [1, 7, 16, 17, 64, 333])
def test_the_gpu_form_of_the_kernel_sums_agrees(count):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(9, 0.03, (20, count)).astype(np.float32), rng.random(count, np.float32)
    np.testing.assert_allclose(with_torch(points, weights, 125, "cpu"), kernel_sums(points, weights, 125, "cpu"), 1e-5)


@pytest.mark.parametrize("batch", [1, 3, 7])
def test_gradient_spread_equals_the_spread_over_all_batches(batch):
    gradients = np.random.default_rng(0).normal(size=(7, 5))
    means = np.array([gradients[list(rows)].mean(0) for rows in itertools.combinations(range(7), batch)])
    found = batch_gradient_std(np.linalg.norm(gradients.mean(0)), (gradients**2).sum(1).mean(), 7, batch)
    assert found == pytest.approx(np.sqrt(means.var(0).sum()), abs=1e-12)
