"""Whole commands in miniature, and the results that they store."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import ibrun

TINY = "epochs=20 repeats=2"
UNDRAWN = "figure.formats=[]"  # for sweeps, whose figures no_figures would build and then not save


def job_in(folder):
    (found,) = Path(folder).glob("*/results.nc")
    return found.parent


def summary_of(folder):
    return json.loads((job_in(folder) / "summary.json").read_text())


def test_the_default_experiment_shows_the_papers_two_phases(ibrun_in):
    status, out, _ = ibrun_in("experiment=tishby_12bit repeats=10 output=out")
    assert status == 0
    assert str(job_in("out")) in out
    results, summary = ibrun.load("out"), summary_of("out")
    assert results.mi_xt.dims == results.grad_std.dims == ("network", "epoch", "layer")
    assert (results.mi_xt.units, results.format_version, len(results.data_checksum)) == ("bits", 2, 64)
    assert results.mi_xt[:, -1].mean("network").values == pytest.approx([12, 12, 11.6, 8.0, 3.5, 1.1], abs=0.8)
    assert results.mi_ty[:, -1].mean("network").values == pytest.approx([1, 1, 1, 1, 0.99, 0.96], abs=0.02)
    assert 150 < summary["transition_epoch"]["value"] < 380
    assert summary["test_accuracy"]["low"] < summary["test_accuracy"]["value"] == pytest.approx(0.968, abs=0.02)
    table = pd.read_csv(job_in("out") / "results.csv").set_index(["epoch", "layer"])
    assert table.mi_xt_std[400, 5] == pytest.approx(results.mi_xt.sel(epoch=400, layer=5).values.std(ddof=1), rel=1e-5)
    for name in ("information_plane", "gradient_snr", "learning_curves"):
        assert (job_in("out") / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        assert np.asarray(Image.open(job_in("out") / f"{name}.png")).std() > 10


def test_stored_numbers_follow_from_the_stored_weights(ibrun_in, no_figures):
    from ibrun.datasets.twelve_bit import symmetric
    from ibrun.training.engine import training_rows

    ibrun_in(f"{TINY} architecture.widths=[] optimizer.lr=0.1 sample=p05 batch=b32 output=out")
    found, data = ibrun.load("out").isel(network=1, epoch=-1, layer=0), symmetric()
    matrix, rows = np.load(job_in("out") / "weights.npy")[-1, 1].reshape(13, 2), training_rows(data, 0, 1, 205)
    odds = np.exp(data.inputs @ matrix[:12].astype(float) + matrix[12])
    p = odds / odds.sum(1, keepdims=True)
    gradients = (data.inputs[:, :, None] * (p - data.targets)[:, None])[rows].reshape(205, -1)
    assert found.grad_mean == pytest.approx(np.linalg.norm(gradients.mean(0)), rel=1e-4)
    assert found.grad_std == pytest.approx(np.sqrt(gradients.var(0).sum() / 32 * 173 / 204), rel=1e-4)
    assert found.weight_norm == pytest.approx(np.linalg.norm(matrix[:12]))
    assert found.train_loss == pytest.approx(-np.log(p[rows, data.labels[rows]]).mean(), rel=1e-5)
    assert found.test_accuracy == pytest.approx(np.delete(p.argmax(1) == data.labels, rows).mean())
    assert found.mi_xt == pytest.approx(ibrun.theory.entropy(np.bincount((p[:, 0] * 15).astype(int))), abs=2e-3)


@pytest.mark.parametrize(
    "line",
    [
        "repeats=1 epochs=1 architecture.widths=[]",
        "repeats=2 epochs=5 architecture.widths=[1] architecture.activation=relu sample=all",
        "repeats=2 epochs=5 sample.fraction=0.0002 architecture.depth=9 estimator=kde measure.data=train",
    ],
)
@pytest.mark.slow
def test_every_figure_draws_at_the_edges(ibrun_in, line):
    assert ibrun_in(f"{line} animate=true figure.formats=pdf output=out")[0] == 0  # the GIF is drawn as a PNG is
    assert len([path for kind in ("pdf", "gif") for path in job_in("out").glob(f"*.{kind}")]) == 5


def test_fractions_full_batch_and_missing_test_metrics(ibrun_in, no_figures):
    assert ibrun_in(f"{TINY} {UNDRAWN} sample=p05,p45,p85,all output=out")[0] == 0
    results = ibrun.load("out")
    jobs = [ibrun.load(Path("out") / folder) for folder in results.folder.values]
    assert [job.train_examples for job in jobs] == [205, 1843, 3482, 4096]
    assert (results.grad_std.sel(sample="p05") == 0).all()
    assert results.test_loss.isnull().all(["network", "epoch"]).values.tolist() == [False, False, False, True]
    out = ibrun_in(f"plot out/{results.folder.values[0]}")[1]
    assert "no gradient noise" in out


def test_results_depend_on_neither_repeats_nor_how_often_they_are_measured(ibrun_in, no_figures):
    ibrun_in("epochs=400 repeats=3 measure.every=1 output=dense")
    ibrun_in("epochs=400 repeats=2 output=sparse")
    dense, sparse = ibrun.load("dense"), ibrun.load("sparse")
    assert dense.epoch.values.tolist() == list(range(401))
    xr.testing.assert_equal(dense.sel(epoch=sparse.epoch, network=[0, 1]), sparse)
    assert len(np.load(job_in("dense") / "weights.npy")) == len(sparse.epoch)


def test_epoch_zero_is_untrained_and_both_engines_give_the_same_run(ibrun_in, no_figures):
    ibrun_in(f"epochs=3 repeats=2 engine=fused,torch optimizer.lr=0.004,0.05 device=cpu {UNDRAWN} output=out")
    results = ibrun.load("out")[["grad_mean", "grad_std", "train_loss", "mi_xt", "weight_norm"]]
    xr.testing.assert_allclose(*(results.sel(engine=name, drop=True) for name in ("fused", "torch")), atol=2e-3)
    assert (results.weight_norm.sel(epoch=0).diff("optimizer.lr") == 0).all()
    assert (results.weight_norm.sel(epoch=1).diff("optimizer.lr") != 0).all()


@pytest.mark.slow
def test_a_sweep_is_compared_and_loads_with_its_keys_as_dimensions(ibrun_in, monkeypatch):
    monkeypatch.setattr("ibrun.runner.job_files.draw_job", lambda *_: {})
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
    line = f"{TINY} architecture.depth=2,1 -m protocol=text,published figure.formats=png"
    status, out, _ = ibrun_in(f"{line} output=out")
    results = ibrun.load("out")
    assert status == 0
    assert results.mi_xt.dims == ("architecture.depth", "protocol", "network", "epoch", "layer")
    assert results.mi_xt.sel({"architecture.depth": 1}).notnull().all(
        ["protocol", "network", "epoch"]
    ).values.tolist() == [True, True, False]
    assert pd.read_csv("out/comparison.csv")["architecture.depth"].tolist() == [2, 2, 1, 1]
    assert Path("out/comparison.png").exists()
    assert out.partition("Bits compressed")[0].count("published") == 2


@pytest.mark.slow
def test_two_failures_in_six_stop_nothing(ibrun_in, no_figures):
    status, _, err = ibrun_in(f"{TINY} architecture.activation=linear optimizer.lr=0.001,1e9,0.002 seed=0,1 output=out")
    assert status == 1
    assert err.count("failed: All 2 networks diverged") == 2
    assert len(pd.read_csv("out/comparison.csv")) == 4


def test_diverged_networks_are_named_and_never_averaged(ibrun_in, no_figures):
    status, out, _ = ibrun_in("epochs=5 repeats=12 architecture.activation=linear optimizer.lr=0.7 output=out")
    results, summary = ibrun.load("out"), summary_of("out")
    lost = results.diverged_at.dropna("network").network.values.tolist()
    assert status == 0
    assert 0 < len(lost) < 12
    assert [entry["network"] for entry in summary["diverged"]] == lost
    assert f"diverged and left out: {len(lost)}" in out
    assert results.mi_xt[lost, -1].isnull().all()
    assert pd.read_csv(job_in("out") / "results.csv").networks.eq(12 - len(lost)).all()


@pytest.mark.slow
def test_measure_sweeps_stored_weights_and_keeps_what_was_there(ibrun_in, no_figures, monkeypatch):
    ibrun_in(f"{TINY} estimator.bins=10 output=direct")
    ibrun_in(f"{TINY} output=out")
    before = {path: path.read_bytes() for path in Path("out").rglob("*.*") if path.is_file()}
    monkeypatch.setattr("ibrun.training.fused.engine.FusedEngine.advance", None)
    assert ibrun_in(f"measure out estimator.bins=10,30 {UNDRAWN}")[0] == 0
    (folder,) = Path("out/measured").iterdir()
    again = ibrun.load(folder).mi_xt
    np.testing.assert_array_equal(again.sel({"estimator.bins": 10}), ibrun.load("direct").mi_xt)
    np.testing.assert_array_equal(again.sel({"estimator.bins": 30}), ibrun.load("out").mi_xt)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert ibrun_in(f"measure {folder} estimator=kde measure.data=test measure.points=4 output=kde")[0] == 0
    kernel = ibrun.load("kde")
    assert (kernel.measured_on, kernel.measured_rows, kernel.sizes["epoch"]) == ("test", 614, 5)
    assert (kernel.mi_xt_lower <= kernel.mi_xt).all()


@pytest.mark.slow
def test_own_data_with_repeated_inputs_and_a_changed_file(ibrun_in, no_figures):
    Path("=a.csv").write_text("x;Kind\n" + "0;no\n0;yes\n1;yes\n1;yes\n2;maybe\n" * 20)
    line = f"{TINY} dataset=file dataset.path==a.csv dataset.label=kind estimator=binning {UNDRAWN} output=out"
    assert "the sample's H(X) ceiling" in ibrun_in(line)[1]
    assert ibrun.load("out").mi_xt[..., 0].values == pytest.approx(1.521928)
    Path("=a.csv").write_text("x;Kind\n" + "0;no\n1;yes\n2;yes\n" * 20)
    assert "not what these networks were trained on" in ibrun_in("measure out estimator=adaptive")[2]
    assert "Reusing" not in ibrun_in(line)[1]
    Path("b.csv").write_text("x;Kind\n" + "0;no\n1;yes\n2;yes\n" * 10)
    ibrun_in(line.replace("=a.csv", "=a.csv,b.csv").replace("=out", "=both"))
    assert pd.read_csv("both/comparison.csv")["dataset.path"].tolist() == ["'=a.csv", "b.csv"]


@pytest.mark.parametrize(
    "line",
    [
        "experiment=mnist estimator.bins=30",
        "experiment=mnist architecture=cnn estimator=binning",
        "experiment=mnist_saxe",
    ],
)
@pytest.mark.slow
def test_image_experiments_mark_the_ceiling(ibrun_in, no_figures, line):
    rng = np.random.default_rng(0)
    for split, count in (("train", 300), ("t10k", 64)):
        images = (
            np.array([2051, count, 28, 28], ">i4").tobytes() + rng.integers(256, size=count * 784, dtype="u1").tobytes()
        )
        labels = np.array([2049, count], ">i4").tobytes() + (np.arange(count) % 10).astype("u1").tobytes()
        Path(f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        Path(f"{split}-labels-idx1-ubyte").write_bytes(labels)
    status, out, _ = ibrun_in(f"{line} dataset.root=. epochs=2 repeats=2 output=out")
    results = ibrun.load("out")
    assert (status, results.measured_on, results.train_examples) == (0, "test", 300)
    assert results.mi_xt[..., 0].values == pytest.approx(6, abs=0.01)
    assert (results.grad_std > 0).all()
    assert "at the log2 N ceiling" in out
    assert pd.read_csv(job_in("out") / "results.csv").at_ceiling[0]


@pytest.mark.slow
def test_description_length_gives_its_table_figure_and_summary(ibrun_in):
    line = "experiment=description_length dataset=symmetric_12bit sample=p05 coding.effort=0.05"
    status, out, _ = ibrun_in(f"{line} coding.codes=[uniform,switch,prequential] output=out")
    bits = summary_of("out")["codelength_bits"]
    assert status == 0
    assert bits["prequential"] < bits["uniform"] == 205
    assert ibrun.load("out").label_bits.sel(code="prequential").sum() == pytest.approx(bits["prequential"], rel=1e-5)
    assert "prequential" in out
    assert (job_in("out") / "description_length.png").exists()
    assert ibrun_in(f"{line} coding.codes=[uniform] seed=0,1 output=sweep")[0] == 0
    assert Path("sweep/comparison.png").exists()


@pytest.mark.slow
def test_the_transition_stays_when_weights_are_measured_at_fewer_epochs(ibrun_in, no_figures):
    ibrun_in("epochs=400 repeats=3 optimizer=adam optimizer.lr=0.003 architecture.depth=2 output=out")
    assert ibrun_in("measure out measure.points=10 output=thin")[0] == 0
    assert ibrun_in(f"measure thin measure.points=4 estimator.bins=10,20 {UNDRAWN} output=thinner")[0] == 0

    expected = ibrun.summary("out").transition_epoch.tolist()
    assert not set(expected) <= set(ibrun.load("thin").epoch.values)
    assert summary_of("thin")["transition_epoch"] == summary_of("out")["transition_epoch"]
    assert ibrun.summary("thinner").transition_epoch.tolist() == expected * 2
    assert ibrun.summary(ibrun.load("thin").sel(epoch=1)).transition_epoch.isna().all()


def test_the_memory_estimate_covers_a_bottlenecks_learned_marginal(ibrun_in, monkeypatch):
    """The estimate grows with the components by at least as much as the peak of torch's allocations does."""
    import torch

    from ibrun.datasets.twelve_bit import symmetric
    from ibrun.models.feedforward import Feedforward
    from ibrun.training.engine import draw_ensemble
    from ibrun.training.objectives.vib import Vib
    from ibrun.training.torch_engine import TorchEngine

    def estimate(components):
        needs = []
        monkeypatch.setattr("ibrun.runner.execute.check_resources", lambda found, *_: needs.extend(found))
        monkeypatch.setattr("ibrun.runner.execute.run_jobs", lambda *_: {})
        ibrun_in(f"objective=vib objective.dimensions=8 objective.components={components} repeats=1 device=cpu")
        return needs[0].memory

    def peak(components):
        objective = Vib(dimensions=8, components=components)
        model = objective.build_model(Feedforward(widths=(10, 7, 5, 4, 3)), symmetric())
        rows = np.arange(4096, dtype=np.uint32)
        engine = TorchEngine(model, symmetric(), objective, "cpu")
        with torch.profiler.profile(profile_memory=True) as profile:
            engine.probe(draw_ensemble(model, 0, rows[None]).parameters, rows, examples=3482, batch=256)
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()

    growth = peak(100) - peak(1)
    assert growth <= estimate(100) - estimate(1) <= 2 * growth
