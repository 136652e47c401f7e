"""Entropies, fitted βs and bounds, against closed forms and slow references."""

import doctest
import inspect
import itertools

import numpy as np
import pytest
from scipy import optimize, special

from ibrun import theory
from ibrun.datasets import twelve_bit
from ibrun.errors import UserError

pytestmark = pytest.mark.filterwarnings("error")

TWO_BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def test_known_informations():
    assert theory.entropy(np.ones(4096)) == pytest.approx(12)
    assert theory.entropy([2, 2, 1, 0]) == pytest.approx(1.521928, abs=1e-6)
    assert theory.mutual_information([[1, 1], [0, 1]]) == pytest.approx(0.251629, abs=1e-6)
    assert theory.conditional_entropy([[1, 1]]) == pytest.approx(1)
    assert theory.conditional_entropy([[1], [1]]) == 0
    assert theory.kl_divergence([1, 0], [1, 3]) == pytest.approx(2)
    assert theory.kl_divergence([1, 3], [1, 0]) == np.inf
    assert theory.js_divergence([1, 0], [0, 1]) == pytest.approx(1)
    assert theory.js_divergence([1, 0], [0, 1], weight=0.25) == pytest.approx(theory.entropy([1, 3]))


@pytest.mark.parametrize("seed", range(5))
def test_identities(seed):
    p, q = np.random.default_rng(seed).dirichlet(np.ones(12), 2).reshape(2, 4, 3)
    px, py = p.sum(axis=1), p.sum(axis=0)
    assert theory.mutual_information(p) == pytest.approx(theory.kl_divergence(p, np.outer(px, py)))
    assert theory.conditional_entropy(p) == pytest.approx(px @ [theory.entropy(row) for row in p])
    assert theory.joint_entropy(p) == pytest.approx(-(p * np.log2(p)).sum())
    assert 2 * theory.js_divergence(p, q) == pytest.approx(sum(theory.kl_divergence(r, p + q) for r in (p, q)))


def slow_divergence(codes, targets, beta):
    members = [codes == code for code in np.unique(codes)]
    logits = np.array([np.log(m.mean()) - beta * special.rel_entr(targets, targets[m].mean(0)).sum(1) for m in members])
    return -special.log_softmax(logits, axis=0)[np.array(members)].mean() / np.log(2)


@pytest.mark.parametrize("seed", range(6))
def test_fitted_beta_minimises_the_divergence(seed):
    rng = np.random.default_rng(seed)
    kinds = np.eye(3) if seed % 2 else rng.dirichlet(np.ones(3), 8)  # hard labels make some divergences infinite
    targets = kinds[rng.integers(len(kinds), size=60)]
    codes = (4 * targets[:, 0] + 3 * rng.normal(size=60)).astype(int) * 2**40
    fit = theory.fit_beta(codes, targets)
    slow = optimize.minimize_scalar(
        lambda b: slow_divergence(codes, targets, b), bounds=(0, 100), options={"xatol": 1e-8}
    )
    assert fit.status == "finite"
    assert (fit.beta, fit.divergence) == pytest.approx((slow.x, slow.fun), abs=1e-5)


def test_fitted_beta_says_when_there_is_none():
    targets = twelve_bit.symmetric_soft(12).targets
    everything = theory.fit_beta(np.arange(4096), targets)
    assert (everything.status, everything.beta) == ("unbounded", np.inf)
    orbits = theory.fit_beta(np.unique(targets, axis=0, return_inverse=True)[1], targets)
    assert orbits.status == "unbounded"
    assert theory.fit_beta([5, 5, 2], np.eye(2)[[0, 0, 1]]).divergence == pytest.approx(0, abs=1e-12)
    constant = theory.fit_beta(np.zeros(4096, int), targets)
    assert constant.status == "undefined" and np.isnan(constant.beta)


def test_finite_sample_curve_of_hard_labels():
    curve = theory.ib_curve(np.eye(2))
    finite = theory.finite_sample_curve(curve, examples=4, classes=2, constant=1)  # 1 − R + 2^R
    best = -np.log2(np.log(2))
    assert (finite.best_rate, finite.best_distortion) == pytest.approx((best, 1 - best + 2**best))
    np.testing.assert_allclose(finite.worst_case, np.maximum(1 - finite.rate, 0) + 2**finite.rate)
    assert finite.complexity_gap(3) == pytest.approx(3 - best)
    assert finite.generalisation_gap(0.75) == pytest.approx(0.25 - finite.best_distortion)


def test_more_examples_allow_a_higher_rate():
    curve = theory.ib_curve([[8, 1], [5, 4], [1, 9]], np.geomspace(1, 100, 20))
    finite = [theory.finite_sample_curve(curve, n, 2, 1) for n in (1, 1000, 10**5)]
    assert 0 == finite[0].best_rate < finite[1].best_rate < finite[2].best_rate
    assert all(f.best_distortion == pytest.approx(f.worst_case.min()) for f in finite)


def test_generalisation_bounds():
    np.testing.assert_allclose(theory.input_compression_bound([3, np.nan], 18, delta=np.exp(-1)), [0.5, np.nan])
    d, m = np.array([[1], [250], [1e7]]), np.array([1, 205, 1e8])
    epsilon = theory.classical_bound(d, m, delta=0.01)
    np.testing.assert_allclose(epsilon**2, (d * np.log(1 / epsilon) + np.log(100)) / (2 * m), rtol=1e-7)


def test_data_processing_violations():
    information = np.array([[[3, 2, 2 + 1e-9], [3, 3.5, 1]], [[3, np.nan, 1], [1, 1.25, 2]]])
    assert theory.data_processing_violations(information) == theory.Violations(3, 6, 2, 0.75, (2, 1))
    assert theory.data_processing_violations([[1.0]]) == theory.Violations(0, 0, 0, 0, ())


@pytest.mark.parametrize(("means", "bits"), [([[0.2, 0.2], [0.8, 0.8]], 0.27807), ([[0.2, 0.6], [0.7, 0.3]], 0.19116)])
def test_minimum_information_of_two_bits(means, bits):
    pxy = np.where(TWO_BITS[:, None], means, 1 - np.array(means)).prod(axis=2)
    assert theory.minimum_information(TWO_BITS, pxy, order=1).bits == pytest.approx(bits, abs=2e-5)
    assert theory.minimum_information(TWO_BITS, pxy, order=2).bits == pytest.approx(
        theory.mutual_information(pxy), abs=1e-5
    )


def test_xor_shows_only_at_second_order():
    bits = [theory.minimum_information(TWO_BITS, np.eye(2)[[0, 1, 1, 0]], order).bits for order in (1, 2)]
    assert bits == pytest.approx([0, 1], abs=1e-5)


@pytest.mark.parametrize(("order", "classes"), [(1, 2), (2, 2), (2, 3)])
def test_minimum_information_equals_direct_minimisation(order, classes):
    x = np.array(list(itertools.product(range(2), range(3), range(2))))
    pxy = np.random.default_rng(order).dirichlet(np.ones(12 * classes)).reshape(12, classes)
    groups = map(list, itertools.combinations(range(3), order))
    cells = np.array([(x[:, group] == row[group]).all(axis=1) for group in groups for row in x], float)
    basis = np.linalg.svd(cells)[2][: np.linalg.matrix_rank(cells)]
    slow = optimize.minimize(
        lambda q: theory.mutual_information(q.reshape(pxy.shape)),
        pxy.ravel(),
        method="SLSQP",
        bounds=[(1e-12, 1)] * pxy.size,
        constraints={"type": "eq", "fun": lambda q: (basis @ (q.reshape(pxy.shape) - pxy)).ravel()},
        options={"ftol": 1e-9, "maxiter": 300},
    )
    assert theory.minimum_information(x, pxy, order).bits == pytest.approx(slow.fun, abs=1e-4)


def test_minimum_information_rises_with_order():
    data = twelve_bit.symmetric()
    first, second = (theory.minimum_information(data.inputs, data.targets, order) for order in (1, 2))
    single = theory.mutual_information([data.targets[data.inputs[:, 0] == bit].sum(axis=0) for bit in (0, 1)])
    assert single - 1e-5 < first.bits < second.bits < theory.mutual_information(data.targets)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (theory.entropy, ([0.5, -0.5],), "holds -0.5"),
        (theory.entropy, ([np.nan],), "holds nan"),
        (theory.entropy, ([],), "sums to zero"),
        (theory.mutual_information, ([1, 2],), "2 axes"),
        (theory.kl_divergence, ([1, 2], [1]), "one shape"),
        (theory.ib_curve, (np.eye(2), [-1]), "between 0 and"),
        (theory.ib_branch, (np.eye(2), 0), "clusters"),
        (theory.fit_beta, ([0.5, 1.5], np.eye(2)), "integers"),
        (theory.classical_bound, (10, 0), "examples"),
        (theory.input_compression_bound, (1, 10, 1.5), "delta"),
        (theory.minimum_information, (np.eye(20), np.eye(20), 1), "bin them"),
        (theory.minimum_information, (TWO_BITS, np.eye(4), 3), "order"),
    ],
)
def test_bad_input_names_the_cause(function, arguments, message):
    with pytest.raises(UserError, match=message):
        function(*arguments)


@pytest.mark.parametrize("name", [name for name in theory.__all__ if name.islower()])
def test_each_public_function_has_a_true_example(name):
    function = getattr(theory, name)
    (examples,) = doctest.DocTestFinder().find(function, module=inspect.getmodule(function))
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted and not outcome.failed
