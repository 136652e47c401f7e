"""The generated tasks, the settings and the loader."""

import hashlib
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from omegaconf import OmegaConf

from ibrun import configs, theory
from ibrun.config.dataset import DatasetConfig, DatasetName, DecimalMark
from ibrun.datasets import twelve_bit
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.load import load_dataset, shuffle_labels
from ibrun.errors import UserError


def shipped(name, **changes):
    folder = f"{next(iter(configs.__path__))}/dataset"
    own = OmegaConf.load(f"{folder}/{name}.yaml")
    del own["defaults"]
    merged = OmegaConf.merge(OmegaConf.structured(DatasetConfig), OmegaConf.load(f"{folder}/_base.yaml"), own)
    return replace(OmegaConf.to_object(merged), **changes)


@pytest.mark.parametrize("name", DatasetName)
def test_each_dataset_has_complete_settings(name):
    assert shipped(name).name is name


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
        ("symmetric_12bit", {"path": "a.csv"}, "dataset.path does not apply.*dataset=file"),
        ("symmetric_12bit", {"gain": 0.0}, "dataset.gain does not apply"),
        ("committee_12bit", {"root": "here"}, "dataset.root does not apply"),
        ("symmetric_12bit", {"decimal": DecimalMark.comma}, "dataset.decimal does not apply"),
        ("symmetric_12bit_soft", {"gain": float("nan")}, "positive"),
        ("symmetric_12bit_soft", {"gain": None}, "positive"),
        ("mnist", {"classes": 2, "root": "here"}, "dataset.classes does not apply"),
        ("file", {"path": "a.csv", "classes": 1}, "from 2 to 1000"),
        ("file", {"path": "a.csv", "inputs": []}, "is empty"),
        ("file", {"path": "a.csv", "inputs": ["a"], "ignore": ["b"]}, "Remove dataset.ignore"),
        ("file", {}, "dataset.path=FILE"),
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
    path.write_text("a,label\n0,q\n1,p\n1,p\n")
    assert load_dataset(config, seed=0).labels.tolist() == [1, 0, 0]


def test_shuffling_follows_the_seed_and_spares_the_original():
    config = shipped("symmetric_12bit", shuffle_labels=True)
    a, b, again = (load_dataset(config, seed).labels for seed in (0, 1, 0))
    true = load_dataset(shipped("symmetric_12bit"), seed=0).labels
    assert (a == again).all() and (true == twelve_bit.symmetric().labels).all() and a.sum() == true.sum()
    assert 0.45 < (a == b).mean() < 0.55 and 0.45 < (a == true).mean() < 0.55


def test_shuffling_keeps_the_splits_apart():
    data = Dataset(np.zeros((30, 1), np.float32), one_hot(np.arange(30), 30), ("",) * 30, held_out=10)
    labels = shuffle_labels(data, seed=0).labels.tolist()
    assert sorted(labels[:20]) == list(range(20)) != labels[:20]
    assert sorted(labels[20:]) == list(range(20, 30)) != labels[20:]


def test_heavy_libraries_load_only_when_needed():
    script = (
        "import sys, ibrun.datasets.load; assert not {'pandas', 'scipy', 'pooch'} & set(sys.modules);"
        "import ibrun.theory; assert not {'torch', 'numba', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
