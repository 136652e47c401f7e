"""The figure keys, captions, axes and labels, ibrun.plot and ibrun compare."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import ibrun
from ibrun.cli.compose import compose
from ibrun.cli.config_files import opening
from ibrun.options.building import shipped_names
from ibrun.plane.captions import plane_caption
from ibrun.plane.figures.plane import TOGETHER, _groups, label_ends
from ibrun.plotting.captions import caption
from ibrun.plotting.rendering import figure_files
from ibrun.plotting.style import epoch_axis
from ibrun.results.stored import stored_captions
from ibrun.runner.task import build_task

FORMAT_1 = Path(__file__).parent / "fixtures" / "format_1"


@pytest.fixture(scope="module")
def stored():
    return ibrun.load(FORMAT_1 / "plane")


@pytest.fixture(scope="module")
def with_keys(stored):
    """The stored job, as if it had been run with other keys."""

    def relabelled(keys, **attributes):
        with opening(None) as files:
            settings = compose(files, keys).settings
        task = build_task(settings)
        captions = task.captions(task.load_data())
        return stored.assign_attrs(config=json.dumps(settings), captions=json.dumps(captions), **attributes)

    return relabelled


@pytest.fixture
def drawn(monkeypatch):
    """Lists the figures that commands draw, and gives each file a few bytes in place of a picture."""
    stems = []

    def placeholder(stem):
        stems.append(stem)
        return dict.fromkeys(figure_files(stem), b"picture")

    monkeypatch.setattr("ibrun.runner.job_files.draw_job", lambda *_: placeholder("job"))
    monkeypatch.setattr("ibrun.studies.products.draw", lambda _, sweep, study: placeholder(sweep.stem))
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
    return stems


@pytest.mark.slow
def test_a_repeated_command_draws_only_what_changed(ibrun_in, drawn, monkeypatch):
    line = "experiment=data_processing epochs=3 repeats=2 architecture.depth=1 output=out"

    def redrawn(keys=""):
        drawn.clear()
        assert ibrun_in(f"{line} {keys}")[0] == 0
        return list(drawn)

    assert redrawn("figure.formats=[]") == []
    assert Path("out/data_processing.csv").exists()
    monkeypatch.setattr("ibrun.studies.products.tabulate", None)
    monkeypatch.setattr("ibrun.runner.launching.run_job", None)

    assert redrawn() == ["job", "data_processing"]
    assert redrawn() == []
    assert redrawn("figure.title=New") == ["job", "data_processing"]
    Path("out/data_processing.pdf").unlink()
    assert redrawn("figure.title=New") == ["data_processing"]


def test_the_report_holds_only_figures_that_its_command_drew(ibrun_in, drawn):
    shutil.copytree(FORMAT_1 / "study", "out")
    index = json.loads(Path("out/ibrun.json").read_text())
    Path("out/ibrun.json").write_text(json.dumps(index | {"report": True}))

    assert ibrun_in("plot out figure.formats=pdf,svg")[0] == 0
    assert "data:image/svg+xml" in Path("out/report.html").read_text()
    assert ibrun_in("plot out figure.formats=[]")[0] == 0
    assert "<img" not in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    "key",
    ["figure.size=[3,3,3]", "figure.size=[0,4]", "figure.formats=[jpg]", "figure.spread=true,false", "figure.font=9"],
)
@pytest.mark.parametrize("command", ["plot out", "compare a b", "epochs=2"])
def test_a_bad_figure_key_is_refused(ibrun_in, command, key):
    status, _, err = ibrun_in(f"{command} {key}")
    assert status == 2
    assert "figure" in err


@pytest.mark.parametrize("protocol", shipped_names("protocol"))
def test_a_protocol_is_named_only_if_it_was_followed(with_keys, protocol):
    assert stored_captions(with_keys({"protocol": protocol, "architecture.activation": "relu"}))["protocol"] == protocol
    changes = {"optimizer.lr": 0.3, "optimizer.clip": 1, "batch.size": 7, "sample.fraction": 0.3, "estimator": "exact"}
    for key, value in changes.items():
        assert not stored_captions(with_keys({"protocol": protocol, key: value}))["protocol"]


def test_a_caption_lists_what_differs(with_keys):
    stored = with_keys({})
    assert "protocol text" in plane_caption([stored])
    assert "seed" not in plane_caption([stored])

    other = with_keys({"seed": 3, "architecture.init": "fan_out"})
    assert "init fan_out · seed 3" in plane_caption([other])
    assert "seed 0 / seed 3" in plane_caption([stored, other])
    assert "protocol" not in plane_caption([stored, other])

    assert caption([{"batch": f"batch {size} each"} for size in (1, 2, 3)]) == "batch 1 / 2 / 3 each"
    assert caption([{"noise": "noise 1"}, {"noise": ""}]) == "noise 1 (in 1 of 2 jobs)"


@given(st.lists(st.floats(0, 0.03), min_size=1, max_size=8))
def test_layers_share_a_label_only_if_all_of_them_lie_together(steps):
    shares = np.column_stack([np.cumsum(steps), np.zeros(len(steps))])
    groups = _groups(np.arange(len(steps)), shares)
    assert [position for group in groups for position in group] == list(range(len(steps)))
    assert all(np.ptp(shares[group, 0]) <= TOGETHER for group in groups)


def test_the_labels_of_close_layers_do_not_cover_each_other():
    figure = Figure((4, 3.4))
    axes = figure.subplots(subplot_kw={"xlim": (0, 12), "ylim": (0, 1.1)})
    ends = pd.DataFrame({"layer": range(1, 7), "mi_xt": [9, 9, 3, 2.7, 2.4, 2.1], "mi_ty": 0.98, "at_ceiling": False})
    label_ends(axes, ends)
    assert [text.get_text() for text in axes.texts] == ["L1–L2", "L3", "L4", "L5", "out"]

    figure.draw_without_rendering()
    boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize(
    ("epochs", "scale"), [([7], "linear"), ([0, 1, 2, 3], "linear"), ([900, 1000], "linear"), (range(500), "symlog")]
)
def test_the_epoch_axis_suits_the_run(epochs, scale):
    axes = Figure().subplots()
    (line,) = axes.plot(epochs, epochs)
    epoch_axis(axes, max(epochs))
    assert axes.get_xscale() == scale
    assert min(epochs) - 5 < axes.get_xlim()[0] <= min(epochs)
    assert (line.get_marker() == "o") == (scale == "linear")
    assert all(tick.is_integer() for tick in axes.get_xticks().astype(float))


def test_the_spread_is_the_range_of_the_networks(stored):
    figure = Figure()
    axes = figure.subplots()
    assert ibrun.plot.plane(stored, ax=axes, spread=True) is figure

    output = stored.mi_xt.isel(epoch=-1, layer=-1)
    ends = [segment[:, 0] for lines in axes.collections for segment in getattr(lines, "get_segments", list)()]
    assert any(np.allclose(end, np.percentile(output, [10, 90])) for end in ends if len(end) == 2)


def test_plots_show_in_a_notebook_and_leave_the_callers_style_alone(stored):
    with mpl.rc_context({"font.size": 17}):
        before = dict(dict.items(mpl.rcParams))
        figure = ibrun.plot.learning(stored.isel(epoch=-1), title="Costs $1 or $2", size=(7, 3))
        picture, _ = figure._repr_png_()
        assert dict(dict.items(mpl.rcParams)) == before
    assert picture.startswith(b"\x89PNG")
    assert figure.get_size_inches().tolist() == [7, 3]
    assert figure.get_suptitle() == "Costs $1 or $2"

    title = next(text for text in figure.texts if text.get_text().startswith("Costs"))
    assert not title.get_window_extent().overlaps(figure.legends[0].get_window_extent())


@pytest.mark.parametrize("name", ["plane", "gradients", "learning"])
def test_the_jobs_of_a_sweep_lie_over_one_another_on_given_axes(name):
    axes = Figure().subplots()
    getattr(ibrun.plot, name)(FORMAT_1 / "sweep", ax=axes)
    assert {"depth=1", "depth=2"} <= {text.get_text() for text in axes.get_legend().texts}


def test_one_look_at_a_model_is_summarised_and_drawn_like_a_run():
    from torch import nn, randn

    inputs = randn(40, 3)
    model = nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Linear(2, 2))
    look = ibrun.measure(model, (inputs, (inputs[:, 0] > 0).long()), estimator="binning")
    assert ibrun.summary(look).output_mi_xt.item() == look.mi_xt.values[0, 0, -1]

    figure = ibrun.plot.plane(look)
    assert len(figure.axes) == 1  # a single record needs no colour bar of epochs
    assert "bins" in figure.get_supxlabel()
    with pytest.raises(ibrun.UserError, match="no gradients"):
        ibrun.plot.gradients(look)


def test_compare_draws_without_torch_numba_or_stored_code(tmp_path):
    job = next((FORMAT_1 / "sweep").glob("depth=1*"))
    shutil.copytree(job, tmp_path / "depth=1")
    shutil.copytree(FORMAT_1 / "plane", tmp_path / "plane")
    program = (
        "import sys, ibrun\n"
        "sys.modules['sparse'] = None\n"  # if it is installed, xarray imports it, and it imports Numba
        "from ibrun.cli.main import run\n"
        "keys = 'output=out figure.formats=svg figure.size=8,4 figure.title=A,<b>'.split()\n"
        "assert run(['compare', 'depth=1', 'plane', *keys]) == 0\n"
        "ibrun.summary(['depth=1', 'plane']), ibrun.plot\n"
        "assert not {'torch', 'numba'} & sys.modules.keys()\n"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)

    out = tmp_path / "out"
    assert {path.name for path in out.glob("*.svg")} >= {"information_plane.svg", "gradient_snr.svg", "outcomes.svg"}
    assert not list(out.glob("*.png"))
    assert ElementTree.parse(out / "outcomes.svg").getroot().get("width") == f"{8 * 72}pt"

    settings = pd.read_csv(out / "settings.csv", index_col=0)
    assert settings.loc["epochs"].tolist() == ["5", "8"]
    assert "optimizer.lr" not in settings.index
    table = pd.read_csv(out / "comparison.csv", index_col="run")
    assert table.test_accuracy["plane"] == pytest.approx(ibrun.summary(tmp_path / "plane").test_accuracy.mean())


def test_compare_replaces_only_its_own_files(ibrun_in):
    shutil.copytree(FORMAT_1 / "sweep", "a")
    shutil.copytree(FORMAT_1 / "plane", "b")
    line = "compare a b figure.formats=[]"
    assert ibrun_in(f"{line} output=out")[0] == 0
    assert ibrun_in(f"{line} output=out")[0] == 0

    Path("out/settings.csv").write_text("mine")
    status, _, err = ibrun_in(f"{line} output=out")
    assert status == 2
    assert "settings.csv" in err
    assert Path("out/settings.csv").read_text() == "mine"

    index = Path("a/ibrun.json").read_bytes()
    assert ibrun_in(f"{line} output=a")[0] == 2
    assert Path("a/ibrun.json").read_bytes() == index


@pytest.mark.parametrize(
    ("names", "message"),
    [(["plane"], "only one job"), (["plane", "codes"], "different tasks"), (["plane", "x"], "no ibrun")],
)
def test_compare_refuses_what_it_cannot_compare(ibrun_in, names, message):
    status, _, err = ibrun_in("compare " + " ".join(f"'{FORMAT_1 / name}'" for name in names))
    assert status == 2
    assert message in err
    assert not Path("outputs").exists()


def test_compare_pairs_the_networks_of_jobs_with_one_seed(ibrun_in, no_figures):
    line = "epochs=20 architecture.depth=1 measure.points=3"
    for folder, keys in {"a": "repeats=4", "b": "repeats=3 optimizer.lr=0.05", "c": "repeats=3 seed=1"}.items():
        assert ibrun_in(f"{line} {keys} output={folder}")[0] == 0
    status, out, _ = ibrun_in("compare a b c figure.formats=[] output=out")
    assert status == 0
    assert "b minus a, paired" in out and "c minus a, not paired" in out

    a, b, c = (ibrun.summary(folder).test_accuracy for folder in "abc")
    found = pd.read_csv("out/differences.csv").query("outcome == 'test_accuracy'").set_index("run")
    ends = found[["difference_low", "difference_high"]]
    assert ends.loc["b"].tolist() == pytest.approx(stats.ttest_rel(b, a[:3]).confidence_interval(), abs=1e-6)
    assert ends.loc["c"].tolist() == pytest.approx(
        stats.ttest_ind(c, a, equal_var=False).confidence_interval(), abs=1e-6
    )
    assert found.baseline_networks.tolist() == [3, 4]
