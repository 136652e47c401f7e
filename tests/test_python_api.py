"""ibrun.run, and looking at what it returns."""

import json
import multiprocessing
import os
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hydra
import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hydra.core.config_store import ConfigStore
from hypothesis import given
from hypothesis import strategies as st

import ibrun
from ibrun.cli.arguments import parse
from ibrun.cli.from_python import as_words
from ibrun.errors import JobsFailed

QUICK = {"epochs": 40, "repeats": 3, "optimizer": {"name": "adam", "lr": 0.02}, "figure": {"formats": []}}
FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("api") / "sweep"


@pytest.fixture(scope="module")
def sweep(folder):
    """Jobs that differ in depth, and in a key that is true or false."""
    return ibrun.run("architecture.depth=1,2", estimator={"keep_prediction": [True, False]}, output=folder, **QUICK)


def job_of(sweep, folder, depth):
    return folder / sweep.folder.sel({"architecture.depth": depth, "estimator.keep_prediction": True}).item()


def test_the_stored_command_line_asks_for_the_same_jobs(sweep, folder, ibrun_in):
    command = json.loads((folder / "ibrun.json").read_text())["command"]
    status, out, _ = ibrun_in(shlex.join(shlex.split(command)[1:]))
    assert status == 0
    assert "Reusing 4 of 4" in out
    xr.testing.assert_identical(ibrun.load(folder), sweep)


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"seed": range(2), "fresh": True}, {"seed": [0, 1], "fresh": [True]}),
        (
            {"optimizer": {"lr": np.array([1e-5, 0.1]), "clip": None}},
            {"optimizer.lr": [1e-5, 0.1], "optimizer.clip": [None]},
        ),
        ({"architecture.widths": (4, 3)}, {"architecture.widths": [[4, 3]]}),
        ({"architecture": {"widths": [[4], [4, 3]]}}, {"architecture.widths": [[4], [4, 3]]}),
        ({"sample": ["p05", "p45"], "batch": "b32,b64"}, {"sample": ["p05", "p45"], "batch": ["b32", "b64"]}),
        ({"output": Path("a b,c")}, {"output": ["a b,c"]}),
        (
            {"dataset": {"name": "file", "ignore": ["a, b", "c"]}},
            {"dataset": ["file"], "dataset.ignore": [["a, b", "c"]]},
        ),
    ],
)
def test_python_values_arrive_as_they_were_given(keywords, expected):
    assert parse(as_words(keywords)) == expected


@given(st.text("ab ,=$'\"{}[]\\é", min_size=1) | st.just("null"))
def test_any_title_stays_one_text(title):
    assert parse(as_words({"figure": {"title": title}})) == {"figure.title": [title]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"epoch": 3}, "no key 'epoch'"), ({"epochs": -1}, "epochs takes"), ({"dataset": pd.DataFrame()}, "DataFrame")],
)
def test_bad_input_is_an_exception(tmp_path, keys, message):
    with pytest.raises(ibrun.UserError, match=message):
        ibrun.run(output=tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


def test_a_failed_job_is_an_exception_and_its_networks_keep_their_rows(tmp_path):
    keys = QUICK | {"epochs": 3, "optimizer": {"lr": [0.1, 1e30], "weight_decay": 1}}
    with pytest.raises(JobsFailed, match="diverged") as raised:
        ibrun.run("architecture.depth=1", output=tmp_path, **keys)
    assert len(raised.value.failures) == 1

    table = ibrun.summary(tmp_path)
    assert table.diverged_at.notna().tolist() == [False] * 3 + [True] * 3
    assert table.test_accuracy.isna().tolist() == [False] * 3 + [True] * 3


def test_the_callers_hydra_signals_and_style_are_left_alone(tmp_path, monkeypatch):
    (tmp_path / "own" / "experiment").mkdir(parents=True)
    (tmp_path / "own/experiment/mine.yaml").write_text("# @package _global_\narchitecture:\n  depth: 1\n")
    (tmp_path / "app.yaml").write_text("answer: 42\n")
    store = ConfigStore.instance()
    monkeypatch.setattr(store, "repo", dict(store.repo))
    store.store(name="config", node={"architecture": "the caller's"})

    def state():
        return dict(dict.items(mpl.rcParams)), signal.getsignal(signal.SIGINT), os.environ.get("OMP_NUM_THREADS")

    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        before = state()
        run = ibrun.run(experiment="mine", config_dir=tmp_path / "own", output=tmp_path / "out", **QUICK)
        assert state() == before
        assert hydra.compose("app").answer == 42
        assert hydra.compose("config").architecture == "the caller's"
    assert run.sizes["layer"] == 2


def run_in_torch(output, seed):
    """Run a job that is wide enough for torch to use several threads."""
    keys = QUICK | {"epochs": 1, "repeats": 1, "engine": "torch", "device": "cpu", "architecture": {"widths": [300]}}
    return ibrun.run("measure.points=2", seed=seed, output=output, **keys).mi_ty.values


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_threads_and_forked_processes_get_the_numbers_of_a_plain_call(tmp_path):
    expected = [run_in_torch(tmp_path / f"plain_{seed}", seed) for seed in (0, 1)]
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(run_in_torch, [tmp_path / f"thread_{number}" for number in range(4)], [0, 1, 0, 1]))
    np.testing.assert_allclose(found, expected * 2, atol=1e-3)

    with multiprocessing.get_context("fork").Pool(1) as pool:
        forked = pool.apply_async(run_in_torch, (tmp_path / "forked", 1)).get(timeout=120)
    np.testing.assert_allclose(forked, expected[1], atol=1e-3)


def test_the_public_names_are_listed():
    assert {"run", "load", "Recorder", "plot", "theory"} <= set(dir(ibrun))
    assert all(hasattr(ibrun, name) for name in dir(ibrun))


def test_swept_values_keep_their_types(sweep, tmp_path):
    assert sweep["estimator.keep_prediction"].values.tolist() == [True, False]
    assert "keep_prediction=false" in sweep.folder.sel({"estimator.keep_prediction": False})[0].item()

    mixed = ibrun.run("architecture.depth=1", "optimizer.clip=null,0.5", output=tmp_path / "mixed", **QUICK)
    assert "clip=0.5" in mixed.folder.sel({"optimizer.clip": 0.5}).item()
    assert "clip=null" in mixed.folder.sel({"optimizer.clip": "null"}).item()


def test_truth_values_of_format_1_get_their_type(tmp_path):
    old = Path(shutil.copytree(FORMAT_1 / "sweep", tmp_path / "old"))
    index = json.loads((old / "ibrun.json").read_text())
    for job, text in zip(index["sweeps"][0]["jobs"], ["false", "true"], strict=True):
        job["coordinates"] = {"flag": text}
    (old / "ibrun.json").write_text(json.dumps(index))
    assert ibrun.load(old).folder.sel(flag=False).item().startswith("depth=1")
    assert ibrun.summary(old).flag.tolist() == [False, False, True, True]


@pytest.mark.parametrize(("which", "position"), [("output", -1), ("last_hidden", -2)])
def test_a_layer_is_selected_across_depths(sweep, folder, which, position):
    selected = ibrun.select_layer(sweep, which).mi_xt.sel({"estimator.keep_prediction": True})
    for depth in (1, 2):
        alone = ibrun.load(job_of(sweep, folder, depth)).mi_xt.isel(layer=position)
        np.testing.assert_array_equal(selected.sel({"architecture.depth": depth}), alone)


def test_a_network_without_hidden_layers_has_no_last_one(sweep):
    only_output = sweep.sel({"architecture.depth": 1}).isel(layer=[1])
    assert ibrun.select_layer(only_output, "last_hidden").mi_xt.isnull().all()


def test_the_rows_of_a_summary_give_the_terminals_means(sweep, folder):
    table = ibrun.summary(sweep)
    assert len(table) == 4 * 3
    for (_, rows), (_, job) in zip(
        table.groupby(["architecture.depth", "estimator.keep_prediction"], sort=False),
        pd.read_csv(folder / "comparison.csv").iterrows(),
        strict=True,
    ):
        for name in ("test_accuracy", "output_mi_xt", "output_compressed_bits", "last_hidden_compressed_bits"):
            assert rows[name].mean() == pytest.approx(job[name], abs=1e-5)
        assert rows.transition_epoch.median() == pytest.approx(job.transition_epoch)


def test_a_selection_from_a_sweep_is_summarised_like_its_job(sweep, folder):
    place = {"architecture.depth": 1, "estimator.keep_prediction": True}
    alone = ibrun.summary(job_of(sweep, folder, 1))
    pd.testing.assert_frame_equal(ibrun.summary(sweep.sel(place)), alone)
    assert ibrun.summary(sweep.sel(place).sel(network=2)).snr.item() == pytest.approx(alone.snr[2])
    assert ibrun.summary(sweep.sel(place).sel(epoch=40)).test_loss.tolist() == alone.test_loss.tolist()

    final = sweep.sel(place).isel(epoch=-1)
    found = ibrun.phases(sweep).sel(place)
    np.testing.assert_allclose(found.snr.isel(epoch=-1), final.epoch_grad_mean / final.epoch_grad_std)


def test_folders_lie_side_by_side_unless_they_are_seeds_of_one_job(sweep, folder, tmp_path):
    shallow = job_of(sweep, folder, 1)
    both = ibrun.load([shallow, job_of(sweep, folder, 2)])
    assert both.sizes["run"] == 2
    np.testing.assert_array_equal(both.mi_xt.sel(run=shallow.name).dropna("layer"), ibrun.load(shallow).mi_xt)

    other = ibrun.run("architecture.depth=1", "estimator=binning", seed=1, output=tmp_path / "other", **QUICK)
    joined = ibrun.load([shallow, tmp_path / "other"])
    np.testing.assert_array_equal(joined.mi_xt.sel(network=[3, 4, 5]), other.mi_xt)
    assert ibrun.load({"a": shallow, "b": tmp_path / "other"}).run.values.tolist() == ["a", "b"]
    assert len(ibrun.summary([folder, tmp_path / "other"])) == 5 * 3
    assert ibrun.load([shallow, tmp_path / "other"], ensemble=False).sizes["run"] == 2


def test_jobs_on_different_data_are_pooled_only_on_request(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(60, 3))
    keys = QUICK | {"epochs": 2, "estimator": "binning", "dataset": {"name": "file", "path": tmp_path / "data.npz"}}
    for name, column, seed in [("first", 0, 0), ("edited", 1, 0), ("edited_and_reseeded", 1, 1)]:
        np.savez(tmp_path / "data.npz", x=inputs, y=(inputs[:, column] > 0).astype(int))
        ibrun.run("architecture.depth=1", seed=seed, output=tmp_path / name, **keys)

    for name in ("edited", "edited_and_reseeded"):
        folders = [tmp_path / "first", tmp_path / name]
        assert ibrun.load(folders).run.values.tolist() == ["first", name]
        assert ibrun.load(folders, ensemble=True).sizes["network"] == 6
    assert ibrun.load([tmp_path / "edited", tmp_path / "edited_and_reseeded"]).sizes["network"] == 6


def test_jobs_that_cannot_be_one_ensemble_are_refused(sweep, folder, tmp_path):
    shallow = job_of(sweep, folder, 1)
    with pytest.raises(ibrun.UserError, match="differ in their layers"):
        ibrun.load([shallow, job_of(sweep, folder, 2)], ensemble=True)

    copy = shutil.copytree(shallow, tmp_path / "copy")
    assert ibrun.load([shallow, copy]).sizes["run"] == 2
    with pytest.raises(ibrun.UserError, match="the same networks"):
        ibrun.load([shallow, copy], ensemble=True)
