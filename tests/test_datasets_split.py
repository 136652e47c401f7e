"""Training samples and test rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibrun.datasets.arrays import dataset_from_arrays
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.split import draw_sample, held_out_rows


def with_inputs(values, n_test=0):
    inputs = np.array(values, np.float32)[:, None]
    return Dataset(inputs, one_hot(np.arange(len(inputs)) % 2, 2), ("0", "1"), n_test)


def draw(data, examples, seed=0):
    return draw_sample(data, np.random.default_rng(seed), examples)


@pytest.mark.parametrize("data", [with_inputs(range(50)), with_inputs(np.arange(60) % 25, n_test=10)])
def test_a_plain_draw_without_duplicates_or_with_a_fixed_split(data):
    sample = draw(data, 20)
    assert sample.dtype == held_out_rows(data, sample).dtype == np.uint32
    assert sample.tolist() == sorted(np.random.default_rng(0).permutation(50)[:20])
    expected = range(50, 60) if data.n_test else sorted(set(range(50)) - set(sample))
    assert held_out_rows(data, sample).tolist() == list(expected)


@given(st.lists(st.integers(1, 6), min_size=20, max_size=30), st.integers(0, 99))
def test_duplicates_stay_on_one_side(copies, seed):
    values = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(copies)), copies))
    data = with_inputs(values)
    smaller = set()
    for examples in range(1, len(values) + 1):
        sample = draw(data, examples, seed).tolist()
        assert sample == sorted(set(sample)) and len(sample) == examples and smaller < set(sample)
        smaller = set(sample)

        seen = set(values[sample])
        test = held_out_rows(data, np.array(sample)).tolist()
        assert test == [row for row, value in enumerate(values) if value not in seen]
        assert len(set(np.delete(values, sample + test))) <= 1


def test_memorising_repeated_noise_scores_chance():
    generator = np.random.default_rng(0)
    data = dataset_from_arrays(
        np.tile(generator.normal(size=(150, 5)), (4, 1)), np.tile(generator.integers(2, size=150), 4), "noise"
    )
    assert "600 rows hold 150 distinct inputs" in data.notes[-1]

    correct = []
    for seed in range(10):
        sample = draw(data, 450, seed)
        test = held_out_rows(data, sample)
        nearest = np.linalg.norm(data.inputs[test, None] - data.inputs[sample], axis=2).argmin(axis=1)
        correct.extend(data.labels[sample][nearest] == data.labels[test])
    assert 0.4 < np.mean(correct) < 0.6


def test_a_few_common_inputs_are_split_by_row():
    data = dataset_from_arrays(np.arange(300) % 3, np.arange(300) % 2, "three inputs")
    sample = draw(data, 255)
    assert sorted([*sample, *held_out_rows(data, sample)]) == list(range(300))
    assert "too few to hold any out" in data.notes[-1]


def test_one_very_common_input_leaves_rows_to_test_on():
    data = with_inputs([0] * 80 + list(range(1, 21)))
    assert all(len(held_out_rows(data, draw(data, 85, seed))) for seed in range(100))


def test_row_hashes_tell_inputs_apart_and_never_change():
    bits = ((np.arange(2**16)[:, None] >> np.arange(16)) & 1).astype(np.float32)
    assert len(Dataset(bits, bits[:, :2], ("0", "1")).input_counts) == 2**16

    # For a single zero, the hash is the first output of SplitMix64 from seed 0.
    assert with_inputs([0.0, -0.0]).row_hashes.view(np.uint64).tolist() == [0xE220A8397B1DCDAF] * 2
