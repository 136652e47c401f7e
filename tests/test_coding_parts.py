"""The mathematics under the codes, against analytic values and slow references."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy.special import expit

from ibrun.coding.code import Code, block_edges, hard_labels, make_message, mutual_information_bound
from ibrun.coding.computation import seeded
from ibrun.coding.describe import describe
from ibrun.coding.doubling import switch
from ibrun.coding.features import deskew, diffusion_features, distort
from ibrun.coding.prequential import fit_pool, kalman_update, pooled
from ibrun.coding.run import rows_to_send
from ibrun.coding.sent_weights import elias_gamma_bits, gaussian_kl, integer_bits
from ibrun.coding.trainer import ITERATIONS, MOMENTUM, UPDATE_SIZE, Muon, orthogonalised
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.errors import UserError


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=seeded(seed, "test"), dtype=torch.float64)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("codes", []),
        ("codes", ["zip"]),
        ("codes", ["switch"] * 2),
        ("effort", 0),
        ("effort", math.inf),
        ("effort", math.nan),
        ("ensemble", 0),
        ("distortion", -1),
        ("distortion", math.nan),
        ("subspace", 0),
        ("epochs", 3),
    ],
)
def test_a_bad_setting_is_named(tmp_path, key, value):
    data = Dataset(np.float32([[0], [1]]), one_hot(np.arange(2), 2), tuple("ab"))
    with pytest.raises(UserError, match=f"coding.*{key}"):
        describe(data, np.arange(2), {key: value}, 0, "cpu", tmp_path, print)


def test_distinct_rows_are_sent_in_the_order_of_the_seeds_permutation():
    data = Dataset(normal(50, 2).float().numpy(), one_hot(np.arange(50) // 25, 2), tuple("ab"), n_test=10)
    np.testing.assert_array_equal(rows_to_send(data, 30, seed=3), np.random.default_rng(3).permutation(40)[:30])


def test_blocks_cover_the_message():
    assert block_edges(100, 8, 2) == [0, 8, 16, 32, 64, 100]
    assert block_edges(3, 8, 2) == [0, 3]
    assert block_edges(4, 1, 1.01) == [0, 1, 2, 3, 4]


def test_the_bound_is_the_label_entropy_less_the_bits_per_label():
    assert mutual_information_bound(np.array([0, 0, 1, 3]), 2.0) == pytest.approx(1.5 - 0.5)


def test_integer_bits_are_those_of_a_sequential_code():
    values = np.array([0, 0, -2, 1, 0, 1, 0])
    counts = dict.fromkeys(range(-2, 3), 0.5)
    bits = 3  # 3 bits say that the largest magnitude is 2
    for value in values:
        bits -= math.log2(counts[value] / sum(counts.values()))
        counts[value] += 1
    assert integer_bits(values) == pytest.approx(bits)
    assert integer_bits(np.zeros(1000, dtype=int)) == pytest.approx(1)


def test_the_integer_codes_meet_krafts_inequality():
    assert sum(2.0 ** -elias_gamma_bits(number) for number in range(1, 1024)) == 1 - 2**-10
    assert sum(2 ** -integer_bits(np.array(three)) for three in itertools.product(range(-6, 7), repeat=3)) < 1


def test_gaussian_kl_agrees_with_torch():
    mean, log_std, prior = normal(3, 20)
    q = torch.distributions.Normal(mean, log_std.exp())
    p = torch.distributions.Normal(0, prior.exp())
    assert gaussian_kl(mean, log_std, prior.exp()) == pytest.approx(torch.distributions.kl_divergence(q, p).sum())


def test_kalman_updates_equal_ridge_regression_refitted_before_each_row():
    features = normal(12, 4)
    targets = normal(12, 2, seed=1)
    mean = torch.zeros(4, 2).double()
    covariance = torch.eye(4).double()
    chunks = zip(features.split(5), targets.split(5), strict=True)
    predicted = torch.cat([kalman_update(mean, covariance, *chunk, 0.25) for chunk in chunks])
    for row in range(12):
        past = features[:row]
        ridge = torch.linalg.solve(past.T @ past + 0.25 * torch.eye(4), past.T @ targets[:row])
        torch.testing.assert_close(predicted[row], features[row] @ ridge)


def test_pooled_forecasts_are_a_floored_product():
    forecasts = torch.tensor([[[0.8, 0.2]], [[0.5, 0.5]]]).double().log()
    probabilities = pooled(forecasts, torch.tensor([2.0, 1.0, -1.0]).double()).exp()
    floor = expit(-1)
    np.testing.assert_allclose(probabilities[0], (1 - floor) * np.array([16, 1]) / 17 + floor / 2)


def test_the_pool_finds_the_weights_that_drew_the_labels():
    logits = normal(2, 5000, 3)
    labels = torch.multinomial((2 * logits[0]).softmax(dim=1), 1, generator=seeded(0, "labels"))[:, 0]
    start = torch.tensor([1.0, 1.0, -7.0]).double()
    np.testing.assert_allclose(fit_pool(logits, labels, start, start)[:2], [2, 0], atol=0.15)


def test_a_switch_pays_for_each_choice_after_the_first_block():
    early = Code(np.array([1.0, 1, 1, 5, 5]), model_bits=0, test_accuracy=0.6, final_bits=9)
    late = Code(np.array([1.0, 0, 4, 1, 1]), model_bits=0, test_accuracy=0.9, final_bits=2)
    code = switch({"early": early, "late": late}, [0, 1, 3, 5])
    assert code.switching.choices.tolist() == [0, 0, 1]
    assert (code.model_bits, code.bits, code.test_accuracy, code.weight_information) == (2, 7, 0.9, 5)


@pytest.mark.parametrize("seed", range(20))
def test_the_test_rows_are_a_fixed_split_and_the_inputs_that_were_not_sent(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.integers(5, size=(30, 2)).astype(np.float32)
    n_test = int(rng.choice([0, 5]))
    data = Dataset(inputs, one_hot(np.arange(30), 30), tuple(map(str, range(30))), n_test=n_test)
    rows = rng.permutation(data.n_train)[: rng.integers(1, data.n_train + 1)]

    message = make_message(data, rows, seed=0)

    sent_inputs = inputs[rows].tolist()
    expected = [row for row in range(30) if row >= data.n_train or inputs[row].tolist() not in sent_inputs]
    assert message.labels[message.test_rows].tolist() == expected  # each row's label is its number


def test_classes_that_tie_share_a_test_row():
    data = Dataset(np.float32([[0], [1], [2], [3]]), one_hot(np.array([0, 1, 2, 0]), 3), tuple("abc"))
    logits = torch.tensor([[9.0, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1]])
    assert make_message(data, np.array([0]), seed=0).test_accuracy(logits) == (1 + 1 / 2 + 0) / 3


def test_soft_targets_give_seeded_draws():
    data = Dataset(np.zeros((4000, 1), np.float32), np.tile(np.float32([0.2, 0, 0.8]), (4000, 1)), tuple("abc"))
    np.testing.assert_allclose(np.bincount(hard_labels(data, 0)) / 4000, [0.2, 0, 0.8], atol=0.02)
    assert (hard_labels(data, 0) == hard_labels(data, 0)).all()
    assert (hard_labels(data, 0) != hard_labels(data, 1)).any()


def test_distortion_vanishes_with_its_strength():
    images = normal(4, 2, 9, 13).float()
    torch.testing.assert_close(distort(images, 0, seeded(0, "warp")), images, atol=2e-4, rtol=0)
    assert (distort(images, 1, seeded(0, "warp")) - images).abs().mean() > 0.1


def test_deskewing_stands_a_diagonal_stroke_upright():
    upright = deskew(torch.eye(9).view(1, 1, 9, 9))
    torch.testing.assert_close(upright[0, 0, :, 4], torch.ones(9))


def test_diffusion_joins_a_cluster_and_parts_two():
    points = normal(2, 30, 5).float() + torch.tensor([0.0, 20.0])[:, None, None]
    features = diffusion_features(points.flatten(0, 1), 32, seeded(0, "noise"))
    similarity = features @ features.T
    assert similarity[:30, :30].min() > 0.95
    assert similarity[:30, 30:].max() < 0


@pytest.mark.parametrize("shape", [(24, 25), (48, 432), (24, 9)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    random = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    left, _, right = torch.linalg.svd(random, full_matrices=False)
    values = torch.linspace(0.1, 1, min(shape), dtype=torch.float64)
    found = left.T @ orthogonalised(left * values @ right) @ right.T
    torch.testing.assert_close(found, found.diag().diag())
    assert 0.65 < found.diag().min() < found.diag().max() < 1.21


def test_muon_takes_the_steps_of_torchs_own_on_flattened_filters():
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(8, 4, 3, 3, generator=generator)
    filters = start.to(memory_format=torch.channels_last).requires_grad_()
    matrix = start.flatten(1).clone().requires_grad_()
    ours = Muon([filters], lr=0.1, weight_decay=0.2)

    # Torch's steps have a root mean square of 0.2 times the rate.
    share = UPDATE_SIZE / 0.2
    keys = {"momentum": MOMENTUM, "ns_steps": ITERATIONS, "adjust_lr_fn": "match_rms_adamw"}
    theirs = torch.optim.Muon([matrix], lr=0.1 * share, weight_decay=0.2 / share, **keys)
    for _ in range(5):
        filters.grad = torch.randn(start.shape, generator=generator)
        matrix.grad = filters.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(filters.flatten(1), matrix, atol=2e-3, rtol=0)
