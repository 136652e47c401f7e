"""Scaling inputs and encoding labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibrun.datasets import twelve_bit
from ibrun.datasets.arrays import dataset_from_arrays
from ibrun.errors import UserError

NOISE = np.random.default_rng(0).normal(size=(3000, 3))
IMAGES = np.random.default_rng(1).random((40, 5, 5))


def scaled(inputs, **options):
    return dataset_from_arrays(inputs, np.arange(len(inputs)) % 2, "data", **options)


def labelled(labels, **options):
    return dataset_from_arrays(NOISE[: len(labels)], labels, "data", **options)


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("outlier", [1.0001, -0.001, 40, -9999])
def test_an_outlying_pixel_does_not_change_the_others(white, outlier):
    images = IMAGES * white
    images[3, 0, 0] = outlier * white
    inputs = scaled(images).inputs
    np.testing.assert_allclose(inputs[:, 1:], IMAGES.reshape(40, -1)[:, 1:], atol=1e-6)
    assert inputs[3, 0] == pytest.approx(np.clip(outlier, -5, 6))


@pytest.mark.parametrize(("black", "white"), [(0, 16), (-1, 1), (0, 65535), (0, 1 / 255)])
def test_images_on_other_scales_fill_the_range(black, white):
    images = black + (white - black) * IMAGES.round()
    np.testing.assert_allclose(scaled(images).inputs, IMAGES.round().reshape(40, -1), atol=1e-6)


@pytest.mark.parametrize("inputs", [NOISE[:40], NOISE[:40] > 0, IMAGES], ids=["numbers", "bits", "images"])
@pytest.mark.parametrize("value", [-9999, 3, 1e30])
def test_a_fixed_test_split_never_sets_the_scale(inputs, value):
    changed = inputs.astype(float)
    changed[30:] = value
    data = scaled(changed, n_test=10)
    np.testing.assert_array_equal(data.inputs[:30], scaled(inputs[:30]).inputs)
    assert np.abs(data.inputs).max() < 50


def test_missing_values_take_the_median_of_the_training_rows():
    inputs = np.array([1, 2, np.nan, 9, 50, 50, 50, np.nan])
    data = scaled(inputs, n_test=4)
    assert data.inputs[1] == data.inputs[2] == data.inputs[7] and np.isnan(inputs[2])
    assert "2 in column 0" in data.notes[0]


def test_an_outlying_training_value_does_not_flatten_its_column():
    inputs = NOISE[:150].copy()
    inputs[0, 0] = -9999
    data = scaled(inputs)
    np.testing.assert_allclose(data.inputs[1:, 0], scaled(inputs[1:]).inputs[:, 0], atol=1e-6)
    assert -40 < data.inputs[0, 0] < -10 and "Clipped" in data.notes[0]


def test_rare_values_of_a_sparse_column_are_kept():
    column = np.r_[np.zeros(196), 1, 2, 3, 255]
    np.testing.assert_allclose(scaled(column).inputs[:, 0], (column - column.mean()) / column.std(), rtol=1e-5)


def test_a_column_of_row_numbers():
    data = scaled(np.c_[np.arange(50), NOISE[:50]])
    np.testing.assert_array_equal(data.inputs, scaled(NOISE[:50]).inputs)
    assert "row numbers: column 0" in data.notes[0]
    with pytest.raises(UserError, match=r"may be an id.*dataset\.keep_ids=true"):
        scaled(np.c_[np.arange(500, 550), NOISE[:50]])
    assert dataset_from_arrays(
        np.c_[np.arange(500, 550), NOISE[:50]], np.arange(50) % 2, "ids", keep_ids=True
    ).inputs.shape == (50, 4)
    assert scaled(np.arange(50)).inputs.shape == (50, 1)


@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 1), (1, 2)])
def test_all_patterns_are_exhaustive_in_any_coding(low, high):
    inputs = low + (high - low) * twelve_bit.patterns()
    assert scaled(inputs).exhaustive
    inputs[0] = inputs[1]
    assert not scaled(inputs).exhaustive


@pytest.mark.parametrize(
    "labels",
    [
        np.arange(442) % 214 + 25,
        np.random.default_rng(0).integers(250, size=3000),
        np.random.default_rng(0).integers(18, 66, size=3000),
        np.random.default_rng(0).poisson(20, size=3000),
    ],
)
def test_a_quantity_is_refused_unless_it_is_cut(labels):
    values = len(set(labels))
    with pytest.raises(UserError, match=rf"(?s)quantity.*dataset\.classes={values}"):
        labelled(labels)
    assert labelled(labels, classes=values).classes == tuple(map(str, sorted(set(labels))))
    assert np.bincount(labelled(labels, classes=3).labels) == pytest.approx([len(labels) / 3] * 3, rel=0.15)


@pytest.mark.parametrize("labels", [np.random.default_rng(0).integers(100, size=3000), np.arange(400) % 40 * 10])
def test_many_well_filled_classes_are_classes(labels):
    assert len(labelled(labels).classes) == len(set(labels))


def test_cuts_come_from_the_training_rows():
    data = labelled([0.6, 0.1, 0.4, 0.2, 0.9, 0.9, 0.9, 0], classes=2, n_test=4)
    assert (data.classes, data.labels.tolist()) == (("0.1 to 0.2", "0.4 to 0.6"), [1, 0, 1, 0, 1, 1, 1, 0])


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=60), st.integers(2, 6))
def test_cut_classes_are_ordered_and_none_is_empty(values, classes):
    if len(set(values)) < classes:
        with pytest.raises(UserError, match="Ask for fewer"):
            labelled(values, classes=classes)
        return
    labels = labelled(values, classes=classes).labels
    assert set(labels) == set(range(classes))
    assert (np.diff(labels[np.argsort(values)]) >= 0).all()
    assert len(set(zip(values, labels, strict=True))) == len(set(values))


@pytest.mark.parametrize(
    "names",
    [["bat", "baT", "bit", "biT"], ["1", "01", "001"], ["EU", "NA", "AS"], ["Na", "K"], [str(2**53), str(2**53 + 1)]],
)
def test_distinct_labels_stay_apart(names):
    data = labelled(names * 10)
    assert [data.classes[label] for label in data.labels] == names * 10


@pytest.mark.parametrize("name", ["none", "-"])
def test_a_rare_word_for_nothing_is_a_class(name):
    assert name in labelled(["hard", "soft"] * 20 + [name] * 2).classes


def test_a_rare_spelling_joins_the_usual_one():
    data = labelled(["cat", "dog"] * 20 + ["Cat", "DOG.", " cat"])
    assert data.classes == ("cat", "dog") and "'Cat' as 'cat' (1 row)" in data.notes[-1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["polish", "Polish", "dog"] * 10, "almost the same"),
        (["x²", "x2", "dog"] * 10, "almost the same"),
        (["0", "1", "NA"] * 10, "label is missing"),
        (["cat", "dog"] * 20 + ["NA"] * 2, "label is missing.*If 'NA' is a class"),
        (["cat", "dog", None], "row 2.*label is missing"),
        ([[0], [0, 1]], "must be NumPy arrays"),
    ],
)
def test_unclear_labels_are_refused(labels, message):
    with pytest.raises(UserError, match=message):
        labelled(labels)
