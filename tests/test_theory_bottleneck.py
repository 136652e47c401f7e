"""The IB solver, against closed forms and the plain iteration."""

import itertools
import warnings

import numpy as np
import pytest
from scipy import linalg, special

from ibrun import theory
from ibrun.datasets import twelve_bit

pytestmark = pytest.mark.filterwarnings("error")

SOFT = twelve_bit.symmetric_soft(12).targets
CHANNEL = np.array([[0.9, 0.1], [0.1, 0.9]])


def plain_objective(pxy, beta, rng, steps=200):
    """The textbook iteration from a random encoder with a cluster for each row."""
    px = pxy.sum(axis=1, keepdims=True)
    encoder = rng.dirichlet(np.full(len(pxy), 0.3), len(pxy))
    for _ in range(steps):
        pty = encoder.T @ pxy + 1e-100
        pt = pty.sum(axis=1)
        logits = np.log(pt) - beta * special.rel_entr((pxy / px)[:, None], pty / pt[:, None]).sum(axis=2)
        encoder = special.softmax(logits, axis=1)
    return theory.mutual_information(px * encoder) - beta * theory.mutual_information(encoder.T @ pxy)


def test_soft_task():
    curve = theory.ib_curve(SOFT, [100, 1.05, 1.2, 2, 5, 20])
    np.testing.assert_allclose(curve.mi_xt, [1.9565, 0, 0.7320, 0.9860, 0.9996, 1.2769], atol=1e-4)
    np.testing.assert_allclose(curve.mi_ty, [0.8970, 0, 0.6551, 0.8427, 0.8485, 0.8808], atol=1e-4)
    assert theory.first_critical_beta(SOFT) == pytest.approx(1.081144, abs=1e-6)


def test_default_curve_converges_and_rises():
    curve = theory.ib_curve(SOFT)
    assert curve.converged.all() and curve.mi_ty[-1] == pytest.approx(curve.mi_xy, abs=1e-4)
    assert (np.diff(curve.mi_ty) > -1e-6).all()
    assert np.abs(theory.distance_to_curve(curve, curve.mi_xt, curve.mi_ty)).max() < 2e-6


def test_binary_symmetric_channel():
    assert theory.critical_betas(CHANNEL) == pytest.approx([1.5625])
    below, above = theory.ib_curve(CHANNEL, [1.56, 1.57]).mi_xt
    assert below < 1e-12 and above > 1e-3
    # Mrs. Gerber's lemma: the best encoder is itself a symmetric channel, here with flip probability `flip`.
    for flip in (0.3, 0.1, 0.01):
        total = 0.1 + 0.8 * flip
        best = theory.ib_solve(CHANNEL, special.logit(flip) / (0.8 * special.logit(total)))
        exact = 1 - theory.entropy([flip, 1 - flip]), 1 - theory.entropy([total, 1 - total])
        assert (best.mi_xt, best.mi_ty) == pytest.approx(exact, abs=1e-5)


def test_erasure_channel_is_a_straight_line():
    curve = theory.ib_curve([[3, 1, 0], [0, 1, 3]], [1.3, 1.4, 10])
    np.testing.assert_allclose(curve.relevance([0.2, 1, 5]), [0.15, 0.75, 0.75], atol=1e-6)
    np.testing.assert_allclose(curve.mi_xt, [0, 1, 1], atol=1e-4)


def test_hard_labels():
    curve = theory.ib_curve(twelve_bit.symmetric().targets, [0, 0.5, 2])
    np.testing.assert_allclose(curve.mi_xt, [0, 0, 0.999157], atol=1e-6)
    np.testing.assert_allclose(
        theory.distance_to_curve(curve, [0.5, 12, np.nan], 0.4), [0.1, 0.599157, np.nan], atol=1e-6
    )
    assert theory.critical_betas(np.eye(3)) == pytest.approx([1])


def test_independent_variables():
    table = np.outer([1, 2, 3], [1, 4])
    assert theory.ib_curve(table).relevance(1) == pytest.approx(0, abs=1e-12)
    assert theory.first_critical_beta(table) == np.inf and not len(theory.critical_betas(table))


@pytest.mark.parametrize("seed", range(12))
def test_never_worse_than_the_plain_iteration(seed):
    rng = np.random.default_rng(seed)
    rows, classes, beta = rng.integers(3, 16), rng.integers(2, 11), rng.choice([2, 4, 10, 50])
    pxy = rng.dirichlet(np.full(rows * classes, 0.5)).reshape(rows, classes)
    pxy[rng.integers(rows), 0] = 0
    pxy /= pxy.sum()
    best = theory.ib_solve(pxy, beta)
    assert best.objective <= min(plain_objective(pxy, beta, rng) for _ in range(2)) + 1e-6 * beta
    assert best.mi_ty <= min(best.mi_xt, theory.mutual_information(pxy)) + 1e-12


def test_encoder_covers_repeated_and_empty_rows():
    table = np.array([[9, 0, 1], [0, 0, 0], [1, 0, 9], [18, 0, 2]])
    best = theory.ib_solve(table, 5)
    assert best.encoder.shape == (4, 2) and best.decoder.shape == (2, 3)
    np.testing.assert_array_equal(best.encoder[0], best.encoder[3])
    assert best.objective == pytest.approx(theory.ib_solve([[27, 3], [1, 9]], 5).objective)


def test_4096_distinct_rows():
    table = np.random.default_rng(0).dirichlet([0.5, 0.5], 4096)
    curve = theory.ib_curve(table, [3, 10])
    coarse = theory.ib_curve(np.sort(table[:, 0]).reshape(128, 32).mean(axis=1)[:, None] * [1, -1] + [0, 1], [3, 10])
    assert (curve.objective <= coarse.objective + 1e-5).all()
    np.testing.assert_allclose(curve.objective, coarse.objective, atol=2e-3)


def test_branches_leave_the_curve_by_their_critical_betas():
    critical = theory.critical_betas(SOFT, max_beta=20)
    assert len(critical) == 3
    for clusters, beta in enumerate(critical, start=1):
        betas = [0.8 * beta, 1.1 * beta]
        branch, curve = theory.ib_branch(SOFT, clusters, betas), theory.ib_curve(SOFT, betas)
        before, after = branch.objective - curve.objective
        assert abs(before) < 1e-5 and after > 1e-4 and branch.clusters.max() == clusters


def test_second_critical_beta_by_the_eigenvalue_formula():
    beta = theory.critical_betas(SOFT, max_splits=2)[1]
    py_x = SOFT.astype(float)
    encoder = np.eye(2)[SOFT.argmax(axis=1)]
    for _ in range(100):
        px_t = encoder / encoder.sum(axis=0)
        py_t = px_t.T @ py_x
        encoder = special.softmax(np.log(encoder.mean(axis=0)) + beta * py_x @ np.log(py_t).T, axis=1)
    matrices = np.einsum("xt,xy,xz,ty->tyz", px_t, py_x, py_x, 1 / py_t)
    assert beta * np.sort(np.linalg.eigvals(matrices).real)[:, 0].max() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("limit", ["max_clusters", "max_steps"])
def test_not_converging_is_announced(limit):
    with pytest.warns(theory.ConvergenceWarning, match=f"not converged at β = 100.*Raise {limit}"):
        curve = theory.ib_curve(SOFT, [1, 100], **{limit: 2})
    assert curve.converged.tolist() == [True, False]
    assert 0 < theory.ib_solve(SOFT, 100).mi_ty - curve.mi_ty[1] <= curve.gap[1]


@pytest.mark.parametrize("filler", [0, 1e-30, 1e-9])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        # The second split is that of a cluster with the rows (½, ½) and (0, 1) in the ratio 4:1, whose λ₂ is 1/6.
        ([[2, 2, 0], [0, 2, 0], [0, 2, 2]], [2, 6]),
        ([[4, 1, 0], [1, 3, 1], [0, 1, 4]], [1.5625, 2.5]),
        # A binary symmetric channel that flips with chance f splits at 1/(1 − 2f)², alone or beside another.
        (linalg.block_diag([[3, 1], [1, 3]], [[2, 1], [1, 2]]), [1, 4, 9]),
        (np.kron([[9, 1], [1, 9]], [[3, 1], [1, 3]]), [1.5625, 4]),
    ],
)
def test_critical_betas_of_tables_with_zeros_and_ties(table, expected, filler):
    assert theory.critical_betas(np.add(table, filler), max_beta=12) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_zeros_and_the_order_of_rows_change_nothing(seed):
    rng = np.random.default_rng(seed)
    table = rng.integers(1, 5, (4, 3)) * (rng.random((4, 3)) < 0.5) + np.eye(3)[[0, 1, 2, 0]]
    other = rng.permutation(table)[:, ::-1] + 1e-9

    assert theory.critical_betas(table, 10) == pytest.approx(theory.critical_betas(other, 10), rel=1e-3)
    assert theory.ib_solve(table, 7).objective == pytest.approx(theory.ib_solve(other, 7).objective, abs=2e-5)


@pytest.mark.parametrize(
    ("first_column", "betas"), [([3, 1, 1], [6.06]), ([2, 1, 0, 0, 1], [2.5]), ([1, 1, 0, 0, 0], [1.56, 1.635, 1.83])]
)
def test_the_optimum_of_a_symmetric_table_is_not_missed(first_column, betas):
    pxy = linalg.circulant(first_column) / (len(first_column) * sum(first_column))
    with warnings.catch_warnings(action="ignore", category=theory.ConvergenceWarning):  # on the way to the last β
        curve = theory.ib_curve(pxy, betas)
    rng = np.random.default_rng(0)
    slow = min(plain_objective(pxy, betas[-1], rng, steps=400) for _ in range(2))

    assert curve.converged[-1]
    assert curve.objective[-1] <= slow + 2e-6 * betas[-1]


@pytest.mark.parametrize("clusters", [2, 3])
@pytest.mark.parametrize("table", [np.eye(4), np.eye(6), np.eye(6) + 0.05], ids=["4 hard", "6 hard", "6 soft"])
def test_branches_of_tied_rows_equal_the_best_partition(table, clusters):
    beta = 50
    partitions = itertools.combinations_with_replacement(range(clusters), len(table))  # the rows are interchangeable
    tables = [np.eye(clusters)[list(groups)].T @ table for groups in partitions]
    best = min(theory.entropy(pty.sum(axis=1)) - beta * theory.mutual_information(pty) for pty in tables)

    assert theory.ib_branch(table, clusters, [beta]).objective == pytest.approx([best], abs=1e-4)
