"""The studies' tables by value, what they refuse before training, and the paper in miniature."""

import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from scipy.spatial.distance import pdist

import ibrun
from ibrun import theory
from ibrun.cli.arguments import combinations
from ibrun.datasets.dataset import Dataset, one_hot
from ibrun.datasets.load import load_dataset
from ibrun.errors import UserError
from ibrun.options.building import from_keys, shipped_names
from ibrun.plotting.intervals import Interval
from ibrun.results.index import read_index
from ibrun.results.stored import stored_settings
from ibrun.runner.job import Job
from ibrun.runner.task import build_task, complete_task
from ibrun.studies import products
from ibrun.studies.common.evidence import power_law
from ibrun.studies.common.tables import stored_tables
from ibrun.studies.estimators import finding, verdict
from ibrun.studies.layer_projection import classical_scaling
from ibrun.studies.paper import EXPERIMENTS
from ibrun.studies.report import make_report
from ibrun.studies.study import Study

TINY = "epochs=20 repeats=3 measure.points=5 output=out"
FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1" / "study"


@pytest.fixture
def tables_of(ibrun_in, no_figures, monkeypatch):
    """Run a command without drawing, and open its study's tables."""
    monkeypatch.setattr(Study, "render", lambda *_: {})

    def run(line):
        status, _, err = ibrun_in(f"{TINY} {line}")
        assert status == 0, err
        return stored_tables(Path("out"), read_index(Path("out")).sweeps[0])

    return run


@pytest.fixture(autouse=True)
def rough_minimum_information(monkeypatch):
    """The solver's last digits take seconds, and have their own tests."""
    monkeypatch.setattr(theory, "minimum_information", partial(theory.minimum_information, tolerance=0.05))


def shipped(name):
    return from_keys(Study, {"name": name}, "study")


def plane(**keys):
    return build_task(complete_task({"task": "plane", "sample": {"fraction": 0.5}, "batch": {"size": 8}} | keys))


def stored_weights():
    (path,) = Path("out").glob("*/weights.npy")
    return path


def activations(parameters, inputs):
    """The paper's network in plain NumPy."""
    layers = []
    values = inputs.astype(float)
    for fan_out in (10, 7, 5, 4, 3, 2):
        size = (values.shape[1] + 1) * fan_out
        matrix = parameters[:size].reshape(-1, fan_out)
        parameters = parameters[size:]
        sums = values @ matrix[:-1] + matrix[-1]
        values = np.tanh(sums) if fan_out > 2 else np.exp(sums) / np.exp(sums).sum(1, keepdims=True)
        layers.append(values)
    return layers


def test_each_study_is_named_as_its_experiment():
    assert {*EXPERIMENTS, "estimators"} <= set(shipped_names("study"))
    assert [shipped(name).name for name in shipped_names("study")] == shipped_names("study")


def test_power_law():
    assert power_law([1, 4, 9], [3, 6, 9]) == pytest.approx((0.5, 3))
    assert np.isnan([power_law([2, 2], [1, 5]), power_law([], [])]).all()

    x, y = np.random.default_rng(0).uniform(1, 9, (2, 6, 4))
    slopes = [stats.linregress(np.log(x[:, i]), np.log(y[:, i])).slope for i in range(4)]
    assert power_law(x, y).exponent == pytest.approx(slopes)


def test_scaling_keeps_the_distances_of_a_flat_cloud():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 7)) + 5
    np.testing.assert_allclose(pdist(classical_scaling(points)), pdist(points))


def test_each_constant_gets_its_own_finite_sample_curve(tables_of):
    tables = tables_of("experiment=finite_sample dataset=symmetric_12bit theory.finite_sample_constant=0.1,1,10")
    summary = tables["summary"]
    assert summary.constant.tolist() == [0.1, 1, 10]
    assert len(list(Path("out").glob("*/results.nc"))) == 1

    # With hard labels D(R) = max(H(Y) − R, 0).
    entropy = theory.entropy(load_dataset({"name": "symmetric_12bit"}, 0).targets.sum(0))
    for row in summary.itertuples():
        curve = tables.of_run(row.run).main
        penalty = row.constant * 2 / 3482**0.5
        expected = np.maximum(entropy - curve.rate, 0) + penalty * 2**curve.rate
        assert float(row.run.partition("=")[2]) == row.constant
        assert curve.worst_case.to_numpy() == pytest.approx(expected, rel=1e-4)
        assert row.best_distortion == pytest.approx(penalty * 2**entropy, rel=1e-4)

    figure = shipped("finite_sample").draw(tables)
    assert [axes.lines[1].get_label().rpartition(" ")[2] for axes in figure.axes] == ["0.1", "1", "10"]


def test_each_delta_gets_its_own_bounds(tables_of):
    tables = tables_of("experiment=compression_bound sample.fraction=0.25,0.5 theory.delta=0.5,0.001")
    assert len(tables.main) == 4
    for folder in Path("out").glob("*/results.nc"):
        results = ibrun.load(folder.parent)
        final = results.isel(epoch=-1)
        rows = tables.main[tables.main.examples == results.train_examples]
        assert rows.delta.tolist() == [0.5, 0.001]
        for row in rows.itertuples():
            assert f"delta={row.delta}" in row.run
            squares = (2 ** final.mi_xt.sel(layer=5) - np.log(row.delta)) / (2 * row.examples)
            assert row.compression_bound == pytest.approx(float(np.sqrt(squares).mean()), rel=1e-5)
            assert row.gap == pytest.approx(float((final.train_accuracy - final.test_accuracy).mean()), abs=1e-6)
            cover = 294 * np.log(1 / row.classical_bound)  # the paper's network has 294 parameters
            assert row.classical_bound**2 == pytest.approx((cover - np.log(row.delta)) / (2 * row.examples), rel=1e-5)

    figure = shipped("compression_bound").draw(tables)
    for axes, delta in zip(figure.axes, (0.5, 0.001), strict=True):
        assert axes.get_title() == f"delta={delta}"
        assert axes.lines[0].get_ydata().tolist() == tables.main.classical_bound[tables.main.delta == delta].tolist()


def test_figure_6_fits_beta_to_each_networks_own_bins(tables_of):
    tables = tables_of("experiment=figure_6 estimator.bins=4")
    data = load_dataset({"name": "symmetric_12bit_soft"}, 0)
    found = tables["networks"].set_index(["network", "layer"])
    for layer, values in enumerate(activations(np.load(stored_weights())[-1, 2], data.inputs), 1):
        codes = np.unique(np.floor(values * 2), axis=0, return_inverse=True)[1].ravel()
        assert found.beta[2, layer] == pytest.approx(theory.fit_beta(codes, data.targets).beta, rel=0.02, nan_ok=True)

    untrained = tables["untrained"].set_index(["network", "layer"])
    last_hidden = activations(np.load(stored_weights())[0, 2], data.inputs)[-2]
    codes = np.unique(np.floor(last_hidden * 2), axis=0, return_inverse=True)[1].ravel()
    assert untrained.beta[2, 5] == pytest.approx(theory.fit_beta(codes, data.targets).beta, rel=0.02)

    (of_input,) = tables["input"].itertuples()
    expected = (12, theory.mutual_information(data.targets), 0)
    assert (of_input.mi_xt, of_input.mi_ty, of_input.distance) == pytest.approx(expected, abs=1e-4)

    best = np.interp(found.mi_xt, tables["curve"].mi_xt, tables["curve"].mi_ty)
    assert found.distance.to_numpy() == pytest.approx(best - found.mi_ty, abs=1e-5)
    assert tables.main.distance.to_numpy() == pytest.approx(found.distance.groupby("layer").mean(), abs=1e-6)


@pytest.mark.slow
def test_tables_of_one_run_by_value(tables_of):
    data = load_dataset({"name": "symmetric_12bit"}, 0)
    measures = tables_of("study=information_measures")["summary"].set_index("measure").bits
    results = ibrun.load("out")
    weights = np.load(stored_weights())
    p_y = data.targets.mean(0)
    expected = [12, stats.entropy(p_y, base=2), 12, 0, stats.entropy(p_y, base=2), *-np.log2(p_y), 1]
    assert measures[:8].tolist() == pytest.approx(expected, abs=1e-5)

    points = tables_of("study=figure_2").main.set_index(["epoch", "network", "layer"]).mi_xt
    assert points[20, 1].tolist() == pytest.approx(results.mi_xt[1, -1].values)

    ends = tables_of("study=figure_7").main
    assert ends.mi_ty.tolist() == pytest.approx(results.mi_ty[:, -1].mean("network").values)

    violations = tables_of("study=data_processing estimator.bins=2")["summary"].set_index("quantity")
    rises = ibrun.load("out").mi_xt.diff("layer")
    assert violations.violations["mi_xt"] == (rises > 1e-5).sum() > 0
    assert violations.largest_bits["mi_xt"] == pytest.approx(float(rises.max()), rel=1e-5)

    # The output has two units, so its projection keeps every distance.
    projected = tables_of("study=layer_projection").main.query("epoch == 20 and layer == 6")[:50]
    output = activations(weights[-1, 0], data.inputs[projected.row])[-1]
    assert pdist(projected[["x", "y"]]) == pytest.approx(pdist(output), abs=1e-5)
    assert projected.label.tolist() == [data.classes[label] for label in data.labels[projected.row]]


def test_the_ib_curve_of_a_noisy_bit(tables_of):
    np.savez("bit.npz", x=[[0], [1]] * 4, y=[[0.9, 0.1], [0.1, 0.9]] * 4)
    tables = tables_of("study=ib_curve dataset=file dataset.path=bit.npz sample=all architecture.widths=[]")
    assert tables["summary"].critical_beta.tolist() == pytest.approx([1 / 0.8**2])
    assert tables["curve"][["mi_xt", "mi_ty"]].iloc[-1].tolist() == pytest.approx([1, 0.531004], abs=1e-5)
    assert tables["hard"][["mi_xt", "mi_ty"]].iloc[-1].tolist() == pytest.approx([1, 1])


@pytest.mark.slow
def test_only_the_exact_counts_see_a_quantised_network(tables_of):
    tables = tables_of("experiment=estimators architecture.activation=tanh sample.fraction=0.98 measure.data=test")
    jobs = [ibrun.load(path.parent) for path in Path("out").glob("*/results.nc")]
    assert [job.estimator for job in jobs if "in 8 bits" in job.captions] == ["exact counts of quantised levels"]
    assert len(jobs) == 9
    assert len(list(Path("out").glob("*/weights.npy"))) == 2

    names = set(tables.main.estimator)
    assert len(names) == 11
    kinds = ("bins", "adaptive bins", "bins equal in the pre-activation")
    assert {f"{bins} {kind}" for bins in (30, 100) for kind in kinds} <= names
    assert tables["summary"].compresses.str.endswith("of 11").tolist() == [True] * 6

    (grid,) = shipped("estimators").draw(tables).axes
    rows = [label.get_text() for label in grid.get_yticklabels()]
    cells = {(rows[round(text.get_position()[1])], text.get_position()[0]): text.get_text() for text in grid.texts}
    for cell in tables.main.itertuples():
        is_blank = cell.finding == "at the ceiling" or np.isnan(cell.compressed_bits)
        assert cells[cell.estimator, cell.layer] == ("–" if is_blank else f"{cell.compressed_bits:.1f}")


@pytest.mark.parametrize(
    ("by_method", "expected"),
    [
        ([["compresses"], ["at the ceiling"]], "survives"),
        ([["compresses", "compresses"], ["does not"], ["unclear"]], "depends on the estimator"),
        ([["compresses", "does not"], ["compresses"]], "depends on the bins"),
        ([["compresses", "does not"], ["compresses"], ["does not"]], "depends on the estimator"),
        ([["compresses", "unclear"]], "inconclusive"),
        ([["does not"]], "no compression"),
        ([["at the ceiling"]], "at the ceiling"),
    ],
)
def test_whether_compression_survives(by_method, expected):
    estimates = [{"method": method, "finding": found} for method, own in enumerate(by_method) for found in own]
    assert verdict(pd.DataFrame(estimates)) == expected


def test_an_estimate_votes_with_its_whole_interval():
    intervals = [Interval(1, 0.6, 2), Interval(0.3, 0, 0.4), Interval(0.6, 0.4, 1), Interval()]
    assert [finding(each, at_ceiling=False) for each in intervals] == ["compresses", "does not", "unclear", "unclear"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("experiment=figure_6 estimator=kde", "estimator=binning"),
        ("experiment=figure_6 estimator=binning,adaptive", "estimator=binning"),
        ("experiment=compression_bound theory.delta=0.1,1", "below 1"),
        ("experiment=compression_bound sample.fraction=0.5,1", "no row is left to test on"),
        ("experiment=finite_sample theory.finite_sample_constant=0", "takes numbers"),
        ("experiment=description_length dataset=symmetric_12bit study=figure_4", "needs the information plane"),
    ],
)
def test_what_would_fail_after_training_is_refused_before(ibrun_in, line, message):
    status, _, err = ibrun_in(f"{line} output=out")
    assert status
    assert message in err
    assert not list(Path().glob("out/*/"))


def test_a_study_counts_the_memory_of_many_classes():
    labels = np.arange(100_000) % 1000
    targets = np.broadcast_to(one_hot(labels[:1], 1000), (len(labels), 1000))
    data = Dataset(np.arange(len(labels), dtype="f4")[:, None], targets, tuple(map(str, range(1000))))
    data.__dict__["soft"] = False
    for name in ("figure_6", "ib_curve", "finite_sample", "information_measures", "depth_time"):
        assert shipped(name).check(plane(estimator={"name": "binning"}), data) > 2 * 8 * targets.size


@pytest.mark.slow
def test_studies_on_a_users_module(tables_of, ibrun_in):
    Path("mine/architecture").mkdir(parents=True)
    Path("mine/architecture/normed.yaml").write_text("_target_: normed_net.net\n")
    Path("mine/normed_net.py").write_text(
        "from torch import nn\n"
        "def net(inputs, classes):\n"
        "    return nn.Sequential(nn.Linear(inputs, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, classes))\n"
    )
    line = "--config-dir mine architecture=normed sample=p05"
    assert "ibrun's own networks" in ibrun_in(f"{line} study=depth_time")[2]

    # Its 53 trained parameters count, and its running statistics do not.
    bound = tables_of(f"{line} study=compression_bound").main.classical_bound
    assert bound.tolist() == pytest.approx([theory.classical_bound(53, 205)])
    assert tables_of(f"{line} study=figure_2")["printed"].empty
    assert len(tables_of(f"{line} study=figure_6")["networks"]) == 3 * 2
    assert tables_of(f"{line} study=network_agreement").main.weight_correlation.notna().sum() == 3


def test_weights_are_verified_before_a_study_reads_them(tables_of, ibrun_in):
    pairs = tables_of("study=network_agreement architecture.widths=[]").main
    weights = np.load(stored_weights())
    assert pairs.weight_correlation[0] == pytest.approx(stats.pearsonr(*weights[-1, :2, :24]).statistic, abs=1e-6)

    weights[-1] = 0
    np.save(stored_weights(), weights)
    for table in Path("out").glob("*.csv"):  # one that is current is not made again
        table.unlink()
    for study in ("network_agreement", "layer_projection", "figure_6"):
        status, _, err = ibrun_in(f"{TINY} architecture.widths=[] study={study}")
        assert status
        assert "weights.npy is missing, damaged" in err


def test_what_a_users_study_returns_is_checked(tables_of, monkeypatch):
    tables_of("study=figure_4")
    folder = Path("out")
    sweep = read_index(folder).sweeps[0]
    table = pd.DataFrame({"x": [1]})

    def own(tabulate):
        return type("Own", (Study,), {"tabulate": lambda _, run: tabulate(run), "draw": lambda *_: None})()

    def files_of(tabulate):
        monkeypatch.setattr(products, "build", lambda *_: own(tabulate))
        return products.tabulate(folder, sweep, [Job(stored_settings(ibrun.load(folder)))])

    (content,) = files_of(lambda run: run.results.ceiling.to_dataframe()).values()
    assert content == b"run,network,ceiling\n,0,12\n,1,12\n,2,12\n"
    for tabulate, message in (
        (lambda run: None, "Own.tabulate returned NoneType"),
        (lambda run: {"extra": table}, 'named "main"'),
        (lambda run: {"main": run.results}, "returned Dataset as 'main'"),
        (lambda run: {"main": table, "../x": table}, "file name"),
        (lambda run: table.assign(run=1), "column named run"),
        (lambda run: 1 / 0, r"Own.tabulate failed at test_studies.py, line \d+: ZeroDivisionError"),
    ):
        with pytest.raises(UserError, match=message):
            files_of(tabulate)


def test_a_users_study_must_draw_a_figure():
    own = type("Own", (Study,), {"tabulate": None, "draw": lambda *_: None})()
    with pytest.raises(UserError, match=r"Own\.draw returned NoneType"):
        own.render(None, [], "own")


@pytest.mark.slow
def test_stored_studies_are_drawn_without_torch_or_numba(tmp_path):
    shutil.copytree(FORMAT_1, tmp_path / "out")
    program = (
        "import sys\n"
        "from ibrun.cli.main import run\n"
        "from ibrun.options.building import shipped_class\n"
        "sys.modules['sparse'] = None\n"  # if it is installed, xarray imports it, and it imports Numba
        "from ibrun.options.building import shipped_names\n"
        "from ibrun.studies.study import Study\n"
        "[shipped_class(Study, name) for name in shipped_names('study')]\n"
        "import ibrun.runner.job_files\n"
        "ibrun.runner.job_files.draw_job = lambda *_: {}\n"
        "assert run(['plot', 'out']) == 0\n"
        "assert not {'torch', 'numba'} & sys.modules.keys()\n"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert (tmp_path / "out/finite_sample.pdf").read_bytes().startswith(b"%PDF")


def ends_of_each_sweep(choices):
    """Combine only the first and last value of each key. The others must be shipped options, or lie between them."""
    for key, values in choices.items():
        assert all(value in shipped_names(key) or values[0] < value < values[-1] for value in values[1:-1])
    return combinations({key: values[:1] + values[1:][-1:] for key, values in choices.items()})


@pytest.mark.slow
def test_paper_in_miniature(ibrun_in, monkeypatch):
    monkeypatch.setattr("ibrun.cli.plan.combinations", ends_of_each_sweep)

    # Every figure is drawn, but laying out and saving them all would take most of the time.
    def thumbnail(drawing, stem):
        assert drawing.figure.axes
        assert drawing.caption
        return {f"{stem}.png": stem.encode(), f"{stem}.pdf": stem.encode()}

    monkeypatch.setattr("ibrun.plotting.rendering.render", thumbnail)
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
    line = "paper repeats=2 epochs=1 dataset=symmetric_12bit architecture.depth=1 architecture.widths=[3] output=out"
    status, out, err = ibrun_in(line)
    assert status == 0, err
    assert "The paper's claims: 16 inconclusive" in out
    assert "Beyond the paper: 14 inconclusive" in out

    folder = Path("out")
    index = read_index(folder)
    for sweep in index.sweeps:
        assert set(products.file_names(shipped(sweep.experiment), sweep)) <= index.files.keys()
    assert Image.open("out/animation.gif").n_frames == 2
    claims = pd.read_csv("out/claims.csv")
    assert claims.claim[0].startswith("Training has two phases")
    assert claims.control.notna().tolist() == (~claims.beyond_the_paper).tolist()
    assert set(claims.holds_in_control.dropna()) == {"inconclusive"}
    page = Path("out/report.html").read_text("utf-8")
    assert page.count('src="data:image/') == page.count("src=") == len(EXPERIMENTS)
    of_the_paper, beyond = page.split('id="beyond"')
    assert "truly compress" in beyond
    assert "truly compress" not in of_the_paper

    # The same command says the same without making the report again, unless that is missing.
    written = Path("out/report.html").stat().st_mtime_ns
    assert ibrun_in(line)[1].partition("The paper's")[2] == out.partition("The paper's")[2]
    assert Path("out/report.html").stat().st_mtime_ns == written
    Path("out/report.html").unlink()
    ibrun_in(line)
    assert Path("out/report.html").read_text("utf-8") == page

    # Text from outside stays text, and a failed experiment decides nothing.
    Path("out/data_processing_summary.csv").write_text("run,<i>\n<script>,1\n")
    files, _ = make_report(folder, index, {"figure_4": "<script>"})
    assert b"<script>" not in files["report.html"]
    assert b"<i></th>" not in files["report.html"]
    assert files["claims.csv"].count(b"its experiment failed") == 3
