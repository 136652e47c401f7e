"""Data from a user's own function or class."""

import numpy as np
import pytest

from ibrun.datasets.load import load_dataset
from ibrun.datasets.source import DataSource
from ibrun.errors import UserError
from ibrun.options.building import from_keys
from ibrun.options.user_code import importing_from

IMPORTS = """
from dataclasses import dataclass, replace
import numpy as np
from ibrun.datasets.dataset import Dataset
from ibrun.datasets.source import DataSource
GOOD = Dataset(np.array([[5.0], [7.0]]), np.eye(2), ("a", "b"))
"""


@pytest.fixture
def own(tmp_path):
    def load(code, **keys):
        (tmp_path / "my_data.py").write_text(IMPORTS + code)
        with importing_from(tmp_path):
            source = from_keys(DataSource, {"_target_": "my_data.make", **keys}, "dataset")
            data = load_dataset(source, seed=0)
            assert source.load(seed=0) is data
            return data, source.caption()

    return load


def test_a_function_gets_its_keys_and_its_arrays_are_scaled(own):
    data, caption = own("def make(rows): return [5, 7] * rows, ['a', 'b'] * rows", rows=2, shuffle_labels=True)
    assert data.inputs.ravel().tolist() == [-1, 1, -1, 1] and data.classes == ("a", "b")
    assert caption == "make(rows=2) with shuffled labels"


def test_edited_code_is_noticed(own):
    assert own("def make(): return [5, 7], [0, 1]")[0].labels.tolist() == [0, 1]
    assert own("def make(): return [5, 7], [1, 0]")[0].labels.tolist() == [1, 0]


def test_tensors_with_a_fixed_test_split(own):
    code = """
def make():
    torch = __import__("torch")
    x = torch.tensor([5.0, 7.0, 9.0], dtype=torch.bfloat16, requires_grad=True)
    y = torch.tensor([0, 1, 1])
    return x[:2], y[:2], x[2:], y[2:]
"""
    data, _ = own(code)
    assert (data.inputs.ravel().tolist(), data.n_test) == ([-1, 1, 3], 1)


def test_classes_cuts_the_labels_unless_the_function_takes_it(own):
    assert own("def make(): return np.eye(4), [1.5, 9, 2, 8]", classes=2)[0].labels.tolist() == [0, 1, 0, 1]
    assert own("def make(classes): return np.eye(2), classes", classes=[3, 5])[0].classes == ("3", "5")


@pytest.mark.parametrize("code", ["def make(): return GOOD", "class make(DataSource):\n def read(self): return GOOD"])
def test_a_dataset_is_used_as_it_is(own, code):
    data, caption = own(code)
    assert data.inputs.tolist() == [[5], [7]] and data.inputs.dtype == data.targets.dtype == np.float32
    assert caption == "make"


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        ("1 / 0", r"my_data\.make failed at my_data\.py, line 7: ZeroDivisionError"),
        ("None", r"Return \(inputs, labels\)"),
        ("np.eye(3), np.eye(2), [0, 1, 0], [0, 1]", r"shape \(3, 3\) and the labels have shape \(2, 2\)"),
        ("replace(GOOD, inputs=np.ones(2))", r"inputs have shape \(2,\)"),
        ("replace(GOOD, inputs=np.full((2, 1), np.nan))", "NaN"),
        ("replace(GOOD, targets=np.arange(2))", r"targets have shape \(2,\)"),
        ("replace(GOOD, targets=np.ones((2, 2)))", "not probabilities"),
        ("replace(GOOD, n_test=2)", "n_test is 2"),
        ("replace(GOOD, image_shape=(1, 2, 2))", "image_shape"),
    ],
)
def test_bad_results_name_the_cause(own, returned, message):
    with pytest.raises(UserError, match=message):
        own(f"def make(): return {returned}")
