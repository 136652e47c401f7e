"""The variational bounds against known answers, and the choice that ``estimator=auto`` makes."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from threadpoolctl import threadpool_info, threadpool_limits

import ibrun
from ibrun import estimate
from ibrun.datasets.dataset import one_hot
from ibrun.errors import UserError
from ibrun.estimators.estimator import DataFacts, LayerValues
from ibrun.estimators.from_arrays import choose_estimator
from ibrun.estimators.labels import arrange_labels
from ibrun.estimators.variational.estimator import Variational
from ibrun.models.activations import UNKNOWN
from ibrun.models.model import MeasuredLayer

SIGN_BITS = {0.5: 0.91282, 1: 0.48594, 2: 0.16075}  # that ±1 carries through Gaussian noise, by its standard deviation


def two_classes(rows, units, seed=0):
    """Return classes N(±e₁, I/2) and their labels. With σ² = 1/2, I(T;Y) is SIGN_BITS[1], and I(X;T) units/2 more."""
    generator = np.random.default_rng(seed)
    labels = generator.integers(2, size=rows)
    values = generator.normal(scale=0.5**0.5, size=(rows, units))
    values[:, 0] += 2 * labels - 1
    return values, labels


def of_snapshots(snapshots, labels, unseen=None, **keys):
    """Estimate several snapshots, each (row, unit), in one call."""
    block = np.ascontiguousarray(np.swapaxes(snapshots, 1, 2), np.float32)
    layer = LayerValues(MeasuredLayer("layer", block.shape[1], UNKNOWN), block, range(block.shape[1]))
    return Variational(**keys).estimate(layer, arrange_labels(one_hot(labels, labels.max() + 1), unseen))


@pytest.mark.parametrize("deviation", SIGN_BITS)
def test_an_exhaustive_task_gets_the_true_values(deviation):
    bits = estimate([-1, 1], [0, 1], "variational", variance=deviation**2, exhaustive=True)
    assert bits.mi_xt == bits.mi_xt_lower
    assert [bits.mi_xt, bits.mi_ty] == pytest.approx([SIGN_BITS[deviation]] * 2, abs=0.005)


def test_soft_labels_hold_less():
    inputs = np.tile([-9, 9], 1000)
    targets = np.tile([[0.89, 0.11], [0.11, 0.89]], (1000, 1))  # H(Y|X) is half a bit
    for exhaustive in (True, False):
        bits = estimate(inputs, targets, "variational", variance=1, exhaustive=exhaustive)
        assert [bits.mi_xt, bits.mi_ty] == pytest.approx([1, 0.5], abs=0.04)


@pytest.mark.parametrize("units", [1, 10, 120, 300])
def test_gaussian_classes_are_bounded_closely(units):
    bits = estimate(*two_classes(6000, units), variance=0.5)
    mi_xt = SIGN_BITS[1] + units / 2
    assert bits.mi_xt == pytest.approx(mi_xt, abs=0.01 * mi_xt + 0.1)
    assert bits.mi_xt_lower == pytest.approx(min(mi_xt, np.log2(6000)), abs=0.15)
    assert SIGN_BITS[1] - 0.1 < bits.mi_ty < SIGN_BITS[1] + 0.04


def test_the_bounds_hold_on_average_with_few_rows():
    found = [estimate(*two_classes(30, 6, seed), variance=0.5) for seed in range(100)]
    assert np.mean([bits.mi_xt_lower for bits in found]) < SIGN_BITS[1] + 3 < np.mean([bits.mi_xt for bits in found])
    assert 0.1 < np.mean([bits.mi_ty for bits in found]) < SIGN_BITS[1]


@pytest.mark.parametrize(("rows", "units", "classes"), [(2000, 2, 10), (2000, 64, 10), (600, 1000, 10), (600, 16, 300)])
def test_shuffled_labels_leave_nothing(rows, units, classes):
    generator = np.random.default_rng(1)
    assert (
        estimate(generator.normal(size=(rows, units)), generator.integers(classes, size=rows)).mi_ty_noiseless <= 0.02
    )


def test_classes_that_no_gaussian_describes_are_found():
    cells = np.random.default_rng(0).integers(4, size=(2000, 2))
    bits = estimate(cells, cells.sum(axis=1) % 2, variance=1e-6)
    assert [bits.mi_xt, bits.mi_xt_lower, bits.mi_ty] == pytest.approx([4, 4, 1], abs=0.06)


def test_an_outlier_does_not_break_the_upper_bound():
    for row in range(8):
        values, labels = two_classes(2000, 2)
        values[row] = 300
        assert estimate(values, labels, variance=0.5).mi_xt > SIGN_BITS[1] + 1 - 0.15


def test_what_a_network_memorised_is_not_scored():
    values, labels = two_classes(600, 3)
    for unseen_rows in (100, 400):
        unseen = np.arange(600) < unseen_rows
        values[:, 0] = np.where(unseen, values[:, 1], 2 * labels - 1)
        assert of_snapshots([values], labels, unseen)["mi_ty_noiseless"] < 0.02
    assert np.isnan(of_snapshots([values], labels, np.zeros(600, bool))["mi_xt"])


def test_relative_noise_ignores_the_layers_scale():
    values, labels = two_classes(500, 4)
    found = of_snapshots([values, values * 2.0**-60, values * 2.0**80, values + 7], labels)
    for bits in found.values():
        np.testing.assert_allclose(bits, np.broadcast_to(bits[0], bits.shape), atol=1e-3, rtol=1e-3)


def test_a_snapshots_result_does_not_depend_on_the_others():
    values, labels = two_classes(300, 5)
    snapshots = [values, values * np.nan, values * 1e3, values**2, values * 0, values * 1e30]
    together = of_snapshots(snapshots, labels, variance=0.1)
    assert np.isnan(together["mi_xt"]).tolist() == [False, True, False, False, False, True]
    assert together["mi_xt"][4] == pytest.approx(0, abs=1e-6)
    for position, snapshot in enumerate(snapshots):
        for name, alone in of_snapshots([snapshot], labels, variance=0.1).items():
            np.testing.assert_array_equal(alone[0], together[name][position])


def test_the_result_does_not_depend_on_blas_threads_which_are_restored():
    values, labels = two_classes(4000, 16)
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            before = threadpool_info()
            found.append(estimate(values, labels))
            assert all(library in threadpool_info() for library in before)
    assert found[0] == found[1]


@given(st.integers(4, 60), st.integers(1, 9), st.integers(1, 7), st.integers(-6, 6), st.integers(0, 99))
def test_the_bounds_are_in_order(rows, units, classes, power, seed):
    generator = np.random.default_rng(seed)
    values = generator.standard_cauchy((rows, units)).round()
    bits = estimate(values, generator.integers(classes, size=rows), relative_variance=10.0**power)
    assert 0 <= bits.mi_xt_lower <= min(bits.mi_xt, np.log2(rows) + 1e-9)
    assert 0 <= bits.mi_ty <= min(bits.mi_xt, bits.mi_ty_noiseless) < np.inf
    assert bits.mi_ty_noiseless <= np.log2(classes) + 1e-6
    assert bits.curve.mi_ty.is_monotonic_increasing
    assert np.isfinite(bits.curve).all(axis=None)


def test_the_true_values_match_plain_monte_carlo():
    generator = np.random.default_rng(0)
    values = generator.normal(size=(40, 3))
    labels = np.arange(40) % 4
    drawn = np.arange(20_000) % 40
    noisy = values[drawn] + 0.7 * generator.normal(size=(len(drawn), 3))
    exponents = -np.square(noisy[:, None] - values).sum(axis=2) / (2 * 0.49)
    marginal = logsumexp(exponents, axis=1) - np.log(40)
    given_class = logsumexp(exponents, b=labels[drawn, None] == labels, axis=1) - np.log(10)
    nats = [np.mean(exponents[np.arange(len(drawn)), drawn] - marginal), np.mean(given_class - marginal)]

    bits = estimate(values, labels, "variational", variance=0.49, exhaustive=True)
    assert [bits.mi_xt, bits.mi_ty] == pytest.approx(np.divide(nats, np.log(2)), abs=0.03)


@pytest.mark.parametrize(
    ("name", "keys", "facts", "caption"),
    [
        ("auto", {}, DataFacts(exhaustive=True), "30 bins"),
        ("auto", {}, DataFacts(), "variational bounds, σ² keeps 90% of each layer's I(T;Y)"),
        ("auto", {"keep": 0.5}, DataFacts(exhaustive=True), "variational bounds, σ² keeps 50%"),
        ("auto", {"relative_variance": 1}, DataFacts(), "variational bounds, σ² = 1 × the layer's mean variance"),
        ("auto", {"bins": 7}, DataFacts(), "7 bins"),
        ("auto", {"width": 0.5}, DataFacts(), "bins of width 0.5"),
        ("auto", {"variance": 2}, DataFacts(exhaustive=True, complete=True), "true values under noise, σ² = 2"),
        ("variational", {"variance": 2}, DataFacts(held_out=False), "variational estimates from training rows"),
        ("kde", {}, DataFacts(), "kernel upper bound, σ² = 0.001"),
        ("kde", {}, DataFacts(images=True), "kernel upper bound, σ² = 0.1"),
        ("kde", {"variance": 2}, DataFacts(images=True), "kernel upper bound, σ² = 2"),
    ],
)
def test_the_keys_and_the_data_choose_the_estimator(name, keys, facts, caption):
    assert choose_estimator(name, keys, facts).estimator.caption().startswith(caption)


def test_estimate_takes_any_estimator_and_any_labels():
    values = np.array([-1, -0.5, 0.5, 1]).reshape(4, 1, 1)
    labels = np.array(["cat", "cat", "dog", "dog"], object)
    binned = estimate(values, labels, bins=2)
    assert (binned.mi_xt, binned.mi_xt_lower, binned.mi_ty) == (1, None, 1)
    assert estimate(values, labels, "kde").mi_xt_lower == pytest.approx(2, abs=1e-5)
    assert estimate(values, labels, exhaustive=True).estimator == "30 bins"


@pytest.mark.parametrize(
    ("values", "labels", "keys", "cause"),
    [
        ([1, 2, 3, 4], [0, 1], {}, "2 labels"),
        ([1, 2, np.nan, 4], [0, 1, 0, 1], {}, "Row 2"),
        ([1, 2, 3, 4], [0.5, 1, 0, 1], {}, "fractions"),
        ([1, 2, 3, 4], np.ones((4, 2)), {}, "sum to 1"),
        ([[1], [2, 3]], [0, 1], {}, "equal length"),
        (["a", "b"], [0, 1], {}, "real numbers"),
        ([], [], {}, "a row for each"),
        ([1, 2], [0, 1], {}, "at least 4"),
        ([1, 2, 3, 4e30], [0, 1, 0, 1], {"variance": 1}, "too large"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"keep": 90}, "keep"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"keep": 0.5, "variance": 1}, "only one"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"groups": [1, 2]}, "Give one for each"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"groups": list("aaaa")}, "one group"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"variance": 0}, "variance"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"variance": 1, "bins": 3}, "no key 'variance'"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"variance": 1, "relative_variance": 3}, "only one"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"estimator": "preactivation"}, "activation must be"),
        ([1, 2, 3, 4], [0, 1, 0, 1], {"estimator": "knn"}, "no estimator=knn"),
    ],
)
def test_estimate_refuses_bad_input(values, labels, keys, cause):
    with pytest.raises(UserError, match=cause):
        estimate(values, labels, **keys)


@pytest.mark.usefixtures("no_figures")
def test_a_table_is_scored_on_its_test_rows_and_measured_again_alike(ibrun_in, tmp_path):
    values, labels = two_classes(150, 12)
    np.savez("table.npz", x=values, y=labels)
    command = "dataset=file dataset.path=table.npz repeats=2 epochs=30 measure.points=5"
    status, out, _ = ibrun_in(f"{command} output=run")
    assert status == 0
    assert all(heading in out for heading in ("noiseless I(T;Y) ≥", "I(X;T) ≥", "I(X;T) ≤", "proved compression"))
    run = ibrun.load("run")
    assert (run.attrs["bounds"], run.attrs["measured_on"], run.attrs["measured_rows"]) == (1, "test", 22)
    assert (run.mi_xt_lower <= np.log2(22) + 1e-6).all()
    assert (run.mi_ty <= run.label_entropy + 1e-6).all()
    assert not run.at_ceiling.any()

    assert ibrun_in("measure run estimator=variational output=again")[0] == 0
    for name in Variational.variables:
        np.testing.assert_array_equal(ibrun.load("again")[name], run[name])

    # Without test rows, nothing is called a bound.
    status, out, err = ibrun_in(f"{command} sample=all output=all")
    assert status == 0
    assert "not a bound" in out + err
    (summary,) = tmp_path.glob("all/*/summary.json")
    assert "not bounds" in json.loads(summary.read_text())["estimator"]


@pytest.mark.filterwarnings("error")
def test_a_constant_layer_with_absent_classes_holds_nothing():
    bits = estimate(np.zeros(5), [1, 4, 1, 1, 1])
    assert not bits.curve.to_numpy().any()
