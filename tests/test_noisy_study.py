"""The study of noisy networks: its binned plane by value, and its verdicts on made-up results."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ibrun
from ibrun import theory
from ibrun.datasets.load import load_dataset
from ibrun.plane.paths import by_label, frame
from ibrun.results.run import Run
from ibrun.studies import noisy_networks, paper
from ibrun.studies.common.claims import Experiment
from ibrun.studies.common.tables import Tables
from ibrun.studies.noisy_networks import NoisyNetworks, network_findings
from ibrun.studies.report import claim_rows
from ibrun.studies.study import Study

DIMENSIONS = ("network", "epoch", "layer")


def made_up(last_hidden, gap=0.1, output=1.0):
    """Ten equal networks of two hidden layers, whose second has this upper bound over the epochs."""
    upper = np.tile(np.c_[[12.0] * 4, last_hidden, [output] * 4], (10, 1, 1))
    values = {"mi_xt": upper, "mi_xt_lower": upper - gap, "mi_ty": 0 * upper, "mi_ty_upper": 0 * upper}
    values |= {"mi_xt_error": 0 * upper + 0.1, "mi_ty_error": 0 * upper}
    coordinates = {"network": range(10), "epoch": [0, 1, 10, 100], "layer": [1, 2, 3]}
    return xr.Dataset({name: (DIMENSIONS, bits) for name, bits in values.items()}, coordinates, {"config": "{}"})


@pytest.fixture
def decide(monkeypatch):
    monkeypatch.setattr(noisy_networks.phases, "learned", lambda results: results.network >= 0)
    monkeypatch.setattr(noisy_networks, "unfitted", lambda run: "")

    def rows(*true_and_binned):
        """Return the rows of claims.csv, for runs with the noises 1, 2 and so on."""
        runs = [Run(Path(), {"noise": noise}, true) for noise, (true, _) in enumerate(true_and_binned, 1)]
        findings = {run.label: frame(network_findings(*pair)) for run, pair in zip(runs, true_and_binned, strict=True)}
        own = Experiment(runs, Tables(lambda _: by_label(findings)))
        return [row for claim in NoisyNetworks.claims for row in claim_rows(claim, "", lambda _: own)]

    return rows


FOLLOWED_FALL = (made_up([9, 5, 6, 4]), made_up([11, 3, 5, 1]))
MISSED_RISE = (made_up([2, 3, 4, 5], output=3.4), made_up([5, 4, 3, 2]))


def test_a_fall_that_binning_follows_is_reproduced(decide):
    compression, tracking, data_processing = decide(FOLLOWED_FALL)
    assert [row["verdict"] for row in (compression, tracking, data_processing)] == ["reproduced"] * 3
    assert [compression[name] for name in ("ours_low", "ours", "ours_high")] == pytest.approx([1.9, 2, 2.1])
    assert tracking["ours"] == pytest.approx(1)


def test_a_rise_that_binning_misses_is_not_reproduced(decide):
    rows = decide(MISSED_RISE)
    assert [row["verdict"] for row in rows] == ["not reproduced"] * 3
    assert rows[2]["ours"] == pytest.approx(100 / 16)  # a rise of 1.3 bits counts, and one of 0.3 may be error


def test_each_noise_has_its_own_verdicts(decide):
    rows = decide(FOLLOWED_FALL, MISSED_RISE)
    assert [row["verdict"] for row in rows] == ["reproduced", "not reproduced"] * 3
    assert rows[1]["claim"] == "Noisy networks truly compress (noise=2)"


def test_wide_bounds_decide_no_compression(decide):
    assert decide((made_up([9, 5, 6, 4], gap=1.5), made_up([9, 5, 6, 4])))[0]["verdict"] == "inconclusive"


def test_the_binned_plane_is_that_of_the_same_weights_without_noise(ibrun_in, no_figures, monkeypatch):
    monkeypatch.setattr(Study, "render", lambda *_: {})
    sizes = "architecture.widths=[3] architecture.activation=tanh architecture.noise=0.05 repeats=1 epochs=3"
    status, _, err = ibrun_in(f"experiment=noisy_networks {sizes} output=out")
    assert status == 0, err

    matrix = np.load(next(Path("out").glob("*/weights.npy")))[-1, 0, :39].reshape(13, 3)
    hidden = np.tanh(load_dataset({"name": "symmetric_12bit"}, 0).inputs @ matrix[:-1] + matrix[-1])
    _, counts = np.unique(np.floor((hidden + 1) * 15), axis=0, return_counts=True)
    binned = pd.read_csv("out/noisy_networks_binned.csv").query("epoch == 3 and layer == 1")
    assert binned.mi_xt.item() == pytest.approx(theory.entropy(counts), abs=0.005)


def test_noise_alone_chooses_the_bounds_and_refuses_bins(ibrun_in, no_figures):
    line = "architecture.widths=[3] architecture.noise=0.05 repeats=1 epochs=1"
    assert ibrun_in(f"{line} output=out")[0] == 0
    assert ibrun.load("out").mi_ty_upper.notnull().all()

    status, _, err = ibrun_in(f"{line} estimator.bins=10 output=other")
    assert status != 0
    assert "estimator=mixture" in err


def test_a_typed_estimator_is_for_the_papers_own_experiments():
    assert paper.takes("figure_3", "estimator.bins")
    assert not paper.takes("noisy_networks", "estimator.bins")
    assert paper.takes("noisy_networks", "repeats")
