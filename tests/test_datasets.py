"""The generated tasks, the settings and the loader."""

import hashlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from ibrun import theory
from ibrun.datasets import twelve_bit
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.load import load_dataset
from ibrun.datasets.source import DataSource, shuffle_labels
from ibrun.errors import UserError
from ibrun.options.building import from_keys

UNUSED_IN_FORMAT_1 = dict.fromkeys(["gain", "root", "mirrors", "path", "label", "ignore", "decimal"])


def shipped(name, **keys):
    return from_keys(DataSource, {"name": name, **keys}, "dataset")


@pytest.mark.parametrize(
    ("name", "keys", "caption"),
    [
        ("symmetric_12bit", {}, "symmetric_12bit"),
        ("symmetric_12bit_soft", {"gain": 42.0}, "symmetric_12bit_soft"),
        ("committee_12bit", {"shuffle_labels": True}, "committee_12bit with shuffled labels"),
        ("mnist", {"root": "here"}, "mnist"),
        ("fashion_mnist", {"root": "here"}, "fashion_mnist"),
        ("file", {"path": "data/iris.csv", "ignore": ["id"], "decimal": "comma"}, "iris.csv"),
    ],
)
def test_settings_of_format_1_give_each_dataset(name, keys, caption):
    source = shipped(name, **UNUSED_IN_FORMAT_1 | keys)
    assert (source.name, source.caption()) == (name, caption)
    assert source == shipped(name, **keys)


def test_one_name_stands_for_a_list():
    assert shipped("file", path="a.csv", ignore="b").ignore == ("b",)
    assert shipped("file", path="a.csv", inputs=3).inputs == ("3",)


@pytest.mark.parametrize(
    ("name", "positives", "checksum"),
    [
        ("symmetric_12bit", 2118, "77732f16f85e91b49d3997196b56163b3bd362d8cf631468a8de3f986e88359f"),
        ("committee_12bit", 2045, "400b655c2473c2dc99c894c40283d3e756604cc4591cae43fe86a6b8552c714e"),
    ],
)
def test_hard_tasks_have_the_authors_labels(name, positives, checksum):
    data = load_dataset(shipped(name), seed=0)
    assert data.exhaustive and not data.soft and data.labels.sum() == positives
    assert hashlib.sha256(data.labels.astype(np.uint8)).hexdigest() == checksum
    np.testing.assert_array_equal(data.inputs @ 2 ** np.arange(11, -1, -1), np.arange(4096))


@pytest.mark.parametrize(
    ("name", "changes", "bits"),
    [
        ("symmetric_12bit", {}, 0.999157),
        ("symmetric_12bit_soft", {}, 0.899483),
        ("symmetric_12bit_soft", {"gain": 42.0}, 0.990189),
    ],
)
def test_label_information(name, changes, bits):
    targets = load_dataset(shipped(name, **changes), seed=0).targets
    assert theory.mutual_information(targets) == pytest.approx(bits, abs=1e-6)


def test_soft_task_has_64_orbits():
    targets = twelve_bit.symmetric_soft(12).targets
    assert len(np.unique(targets, axis=0)) == 64
    assert targets[:, 1].mean() == pytest.approx(0.500920, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("symmetric_12bit", {"path": "a.csv"}, "no key 'path'"),
        ("symmetric_12bit", {"gain": 0.0}, "no key 'gain'"),
        ("committee_12bit", {"root": "here"}, "no key 'root'"),
        ("symmetric_12bit", {"decimal": "comma"}, "no key 'decimal'"),
        ("symmetric_12bit_soft", {"gain": float("nan")}, "dataset.gain takes numbers"),
        ("symmetric_12bit_soft", {"gain": None}, "dataset.gain takes numbers"),
        ("mnist", {"classes": 2, "root": "here"}, "no key 'classes'"),
        ("file", {"path": "a.csv", "classes": 1}, "from 2 to 1,000"),
        ("file", {"path": "a.csv", "inputs": []}, "is empty"),
        ("file", {"path": "a.csv", "inputs": ["a"], "ignore": ["b"]}, "Remove dataset.ignore"),
        ("file", {}, "dataset.path=VALUE"),
        ("file", {"path": "no/such.csv"}, "does not exist"),
        ("file", {"path": "."}, "is a folder"),
        ("mnist", {"root": "here", "mirrors": ["nowhere"]}, "only one"),
        ("mnist", {"mirrors": ["a/folder"]}, "dataset.root"),
    ],
)
def test_settings_are_refused(name, changes, message):
    with pytest.raises(UserError, match=message):
        load_dataset(shipped(name, **changes), seed=0)


def test_data_is_read_once_until_the_file_changes(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("a,label\n0,p\n1,q\n")
    config = shipped("file", path=str(path))
    first = load_dataset(config, seed=0)
    assert load_dataset(replace(config, shuffle_labels=True), seed=1).inputs is first.inputs
    assert load_dataset(config, seed=2) is first
    shuffled = replace(config, shuffle_labels=True)
    assert shuffled.load(seed=1) is shuffled.load(seed=1) and config.files() == [path]
    path.write_text("a,label\n0,q\n1,p\n1,p\n")
    assert load_dataset(config, seed=0).labels.tolist() == [1, 0, 0]


def test_shuffling_follows_the_seed_and_spares_the_original():
    config = shipped("symmetric_12bit", shuffle_labels=True)
    a, b, again = (load_dataset(config, seed).labels for seed in (0, 1, 0))
    true = load_dataset(shipped("symmetric_12bit"), seed=0).labels
    assert (a == again).all() and (true == twelve_bit.symmetric().labels).all() and a.sum() == true.sum()
    assert 0.45 < (a == b).mean() < 0.55 and 0.45 < (a == true).mean() < 0.55


def test_shuffling_keeps_the_splits_apart():
    data = Dataset(np.zeros((30, 1), np.float32), one_hot(np.arange(30), 30), ("",) * 30, n_test=10)
    labels = shuffle_labels(data, seed=0).labels.tolist()
    assert sorted(labels[:20]) == list(range(20)) != labels[:20]
    assert sorted(labels[20:]) == list(range(20, 30)) != labels[20:]


def test_heavy_libraries_load_only_when_needed():
    script = (
        "import sys; from ibrun.datasets import files, load, mnist, twelve_bit;"
        "assert not {'pandas', 'scipy', 'pooch'} & set(sys.modules);"
        "import ibrun.theory; assert not {'torch', 'numba', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
