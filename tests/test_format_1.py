"""What version 0.1.0 stored opens whole, stays safe, and is what today's code computes."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import ibrun

FIXTURES = Path(__file__).parent / "fixtures" / "format_1"
KINDS = sorted(path.name for path in FIXTURES.iterdir())


def old(kind):
    return Path(shutil.copytree(FIXTURES / kind, "old"))


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("results.nc")), ids=lambda path: path.parent.name)
def test_every_stored_variable_and_attribute_is_loaded(path):
    stored, loaded = xr.load_dataset(path, engine="h5netcdf"), ibrun.load(path.parent)
    xr.testing.assert_equal(loaded[list(stored)], stored)
    for name, value in stored.attrs.items():
        np.testing.assert_array_equal(loaded.attrs[name], value)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_every_kind_of_folder_draws(ibrun_in, monkeypatch, kind):
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
    folder = old(kind)
    before = {path: path.read_bytes() for pattern in ("*.nc", "*.npy") for path in folder.rglob(pattern)}
    assert ibrun_in("plot old figure.formats=png")[0] == 0
    assert all(list(path.parent.glob("*.png")) for path in before)
    assert all(path.read_bytes() == content for path, content in before.items())


@pytest.mark.parametrize("kind", ["plane", "shared_training"])
def test_the_same_command_gives_the_stored_numbers(ibrun_in, no_figures, kind):
    """They are equal bit for bit on the kind of processor that made them, and differ in rounding on others."""
    command = shlex.split(json.loads((FIXTURES / kind / "ibrun.json").read_text())["command"])
    assert ibrun_in(shlex.join(command[1:]))[0] == 0
    names = ["mi_xt", "mi_ty", "grad_mean", "grad_std", "weight_norm", "train_loss", "test_accuracy"]
    xr.testing.assert_allclose(ibrun.load(kind)[names], ibrun.load(FIXTURES / kind)[names], rtol=1e-4, atol=5e-3)


def test_old_weights_are_measured_again_unless_they_are_damaged(ibrun_in, no_figures):
    folder = old("shared_training")
    assert ibrun_in("measure old estimator=binning output=again")[0] == 0
    expected = ibrun.load(folder).mi_xt.sel(estimator="binning", drop=True)
    xr.testing.assert_allclose(ibrun.load("again").mi_xt, expected, atol=5e-3)

    (path,) = folder.glob("*/weights.npy")
    weights = np.load(path)
    weights[-1] = 0
    np.save(path, weights)
    status, _, err = ibrun_in("measure old estimator=adaptive")
    assert status == 2
    assert "weights.npy" in err


def test_a_new_command_in_an_old_folder_sets_aside_what_was_ibruns_and_nothing_else(ibrun_in, no_figures):
    folder = old("study")
    (folder / "finite_sample_notes.csv").write_text("mine")
    before = ibrun.load(folder)
    assert ibrun_in("epochs=2 repeats=2 output=old")[0] == 0
    moved = {path.name for path in (folder / "earlier" / "1").iterdir()}
    assert moved == {"ibrun.json", "finite_sample.csv", "finite_sample_summary.csv"}
    xr.testing.assert_equal(ibrun.load(folder / "earlier" / "1"), before)


def test_old_weights_are_measured_on_the_samples_that_they_were_trained_on(ibrun_in, no_figures):
    """Format 1 split rows one by one, even where inputs repeat."""
    folder = old("repeated_inputs")
    path = FIXTURES.parent / "repeated_inputs.csv"
    assert ibrun_in(f"measure old estimator.bins=5 dataset.path={path} output=again")[0] == 0
    xr.testing.assert_allclose(ibrun.load("again").train_loss, ibrun.load(folder).train_loss)
