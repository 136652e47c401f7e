"""``ibrun experiment=generalization_bounds`` in miniature."""

import gzip
import json
import struct

import numpy as np
import pytest
import xarray as xr

from ibrun.cli.compose import composing
from ibrun.cli.main import run
from ibrun.datasets.load import load_dataset
from ibrun.store import journal
from ibrun.studies import generalization_bounds as study
from ibrun.studies.job import Job

SMALL = {
    "experiment": "generalization_bounds",
    "epochs": 40,
    "repeats": 8,
    "batch.size": 16,
    "measure.points": 3,
    "bounds.sizes": [24, 48],
    "bounds.noises": [0.003],
    "bounds.sigmas": [0.01],
    "bounds.pair_draws": 3,
    "bounds.coin_draws": 20,
    "bounds.games": 2,
    "bounds.game_networks": 8,
    "bounds.game_noises": [0, 1],
}


def command(folder, keys):
    return run([f"{key}={str(value).replace(' ', '')}" for key, value in (SMALL | keys | {"output": folder}).items()])


def test_the_command_gives_every_bound_above_its_gap(tmp_path, capsys):
    assert command(tmp_path, {}) == 0
    (path,) = tmp_path.glob("*/summary.json")
    summary = json.loads(path.read_text())
    assert (summary["values_checked"], summary["values_below_gap"]) == (30, 0)
    assert all(row["lipschitz_bound_vacuous"] for row in summary["sgld"])
    assert not any(row["prediction_bound_vacuous"] for row in summary["prediction"])
    assert "vacuous" in capsys.readouterr().out
    figures = {figure.stem for figure in path.parent.glob("*.png")}
    assert figures == {"generalization_bounds", "sgld_bounds", "sgd_bound", "guessing_game"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"optimizer": "adam", "bounds.parts": "[neu]"}, "Adam"),
        ({"bounds.sizes": "[]"}, "bounds.sizes is empty"),
        ({"bounds.noises": "[0]"}, "bounds.noises takes numbers"),
        ({"bounds.sigmas": "[nan]"}, "bounds.sigmas takes numbers"),
        ({"bounds.game_networks": 10}, "multiple of 4"),
        ({"bounds.classes": "[4,9]"}, "must name two or more"),
        ({"architecture": "cnn"}, "need images"),
    ],
)
def test_bad_settings_are_refused_before_training(tmp_path, capsys, keys, message):
    assert command(tmp_path, keys) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*/"))


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_a_run_that_is_stopped_again_and_again_gives_the_same_numbers(tmp_path, monkeypatch, optimizer):
    with composing(None) as composer:
        config = composer.config(SMALL | {"optimizer": optimizer, "epochs": 6, "bounds.sizes": [24]})
    data = load_dataset(config.dataset, 0)
    unbroken = study.run(Job(config, tmp_path / "unbroken", ""), data, lambda _: None)
    checkpoint = journal.Journal.checkpoint
    calls = []

    def save_or_die(self, state):
        calls.append(state["trial"])
        if len(calls) % 7 == 5:
            self._due = 0
            checkpoint(self, state)
        if len(calls) % 7 == 0:  # after work that no checkpoint holds
            raise KeyboardInterrupt

    monkeypatch.setattr(journal.Journal, "checkpoint", save_or_die)
    for _ in range(100):
        try:
            resumed = study.run(Job(config, tmp_path / "broken", ""), data, lambda _: None)
            break
        except KeyboardInterrupt:
            continue
    assert len(calls) > 14
    xr.testing.assert_identical(resumed, unbroken)


def test_the_mnist_experiment_sets_the_published_values_beside_its_own(tmp_path, capsys):
    rng = np.random.default_rng(0)
    for split, rows in (("train", 200), ("t10k", 20)):
        images = struct.pack(">4I", 2051, rows, 28, 28) + rng.bytes(rows * 784)
        labels = struct.pack(">2I", 2049, rows) + bytes(i % 10 for i in range(rows))
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    keys = ["epochs=2", "bounds.sizes=[75]", "bounds.pair_draws=1", "bounds.coin_draws=10", "device=cpu"]
    places = [f"dataset.root={tmp_path}", f"output={tmp_path / 'out'}"]
    assert run(["experiment=generalization_bounds_mnist", *keys, *places]) == 0
    summary = json.loads(next(tmp_path.glob("out/*/summary.json")).read_text())
    assert summary["published"]["values"] == [{"size": 75, "gap": 0.089, "bound": 0.243}]
    assert "the 40 training rows" in summary["population"]
    assert "Their network" in capsys.readouterr().out
