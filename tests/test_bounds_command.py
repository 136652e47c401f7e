"""``ibrun experiment=generalization_bounds`` in miniature, and the results that version 0.1.0 stored."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np
import pytest

from ibrun.bounds import presentation
from ibrun.results.stored import read_results

SMALL = (
    "experiment=generalization_bounds epochs=40 repeats=8 batch.size=16 measure.points=3 bounds.sizes=[24,48] "
    "bounds.noises=[0.003] bounds.sigmas=[0.01] bounds.pair_draws=3 bounds.coin_draws=20 bounds.games=2 "
    "bounds.game_networks=8 bounds.game_noises=[0,1] output=out"
)
FIGURES = {"generalization_bounds", "sgld_bounds", "sgd_bound", "guessing_game"}
(FORMAT_1,) = (Path(__file__).parent / "fixtures/format_1/bounds").glob("*/")


@pytest.mark.slow
def test_the_command_gives_every_bound_above_its_gap(tmp_path, ibrun_in):
    status, printed, _ = ibrun_in(SMALL)
    assert status == 0
    assert "vacuous" in printed
    assert "too low or too high" in printed

    (path,) = tmp_path.glob("out/*/summary.json")
    summary = json.loads(path.read_text())
    assert (summary["values_checked"], summary["values_below_gap"]) == (36, 0)
    assert all(row["lipschitz_bound_vacuous"] for row in summary["sgld"])
    assert not any(row["prediction_bound_vacuous"] for row in summary["prediction"])
    assert {figure.stem for figure in path.parent.glob("*.png")} == FIGURES

    row = presentation.sweep_row(summary)
    assert row["size"] == 48
    assert row["prediction_pooled_bound"] == summary["prediction"][1]["prediction_pooled_bound"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("optimizer=adam bounds.parts=[neu]", "Adam"),
        ("optimizer=adam bounds.sigmas=[1]", "no effect"),
        ("bounds.parts=[prediction] repeats=3", "no effect"),
        ("bounds.parts=[tight]", "bounds.parts takes one of"),
        ("bounds.sizes=[]", "bounds.sizes is empty"),
        ("bounds.sizes=[8,8]", "repeats a value"),
        ("bounds.noises=[0]", "bounds.noises takes numbers"),
        ("bounds.sigmas=[nan]", "bounds.sigmas takes numbers"),
        ("bounds.game_networks=10", "multiple of 4"),
        ("bounds.classes=[4,9]", "must name two or more"),
        ("architecture=cnn", "need images"),
    ],
)
def test_bad_settings_are_refused_before_training(tmp_path, ibrun_in, keys, message):
    status, _, complaint = ibrun_in(f"experiment=generalization_bounds output=out {keys}")
    assert status == 2
    assert message in complaint
    assert not list(tmp_path.glob("out/*/"))


def test_results_of_format_1_are_shown_with_todays_labels():
    results = read_results(FORMAT_1)
    stored = json.loads((FORMAT_1 / "summary.json").read_text())
    summary = presentation.summarise(results)

    assert {"task": "generalization_bounds"} | summary == stored
    assert "too low or too high" in presentation.describe(summary)
    assert "pooled" not in presentation.describe(summary)
    assert presentation.draw(results).keys() == FIGURES


def test_the_mnist_experiment_sets_the_published_values_beside_its_own(tmp_path, ibrun_in):
    rng = np.random.default_rng(0)
    for split, rows in (("train", 200), ("t10k", 20)):
        images = struct.pack(">4I", 2051, rows, 28, 28) + rng.bytes(rows * 784)
        labels = struct.pack(">2I", 2049, rows) + bytes(i % 10 for i in range(rows))
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))

    keys = "epochs=2 bounds.sizes=[75] bounds.pair_draws=1 bounds.coin_draws=10 device=cpu"
    status, printed, _ = ibrun_in(f"experiment=generalization_bounds_mnist {keys} dataset.root=. output=out")
    assert status == 0
    assert "Their network" in printed

    summary = json.loads(next(tmp_path.glob("out/*/summary.json")).read_text())
    assert summary["published"]["values"] == [{"size": 75, "gap": 0.089, "bound": 0.243}]
    assert "the 40 training rows stand in for it (the largest sample holds 85% of them)" in summary["population"]
