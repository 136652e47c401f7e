"""Output folders: whose files are replaced, which jobs are reused, and how they are labelled."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ibrun
from ibrun.cli import main
from ibrun.estimators.binning import Binning
from ibrun.plotting.rendering import figure_files
from ibrun.plotting.settings import figure_settings
from ibrun.runner import job as source_code

TINY = "epochs=5 repeats=2"
UNDRAWN = f"{TINY} figure.formats=[]"
TABLE = "x,label\n" + "".join(f"{np.sin(i):.4f},{i % 2}\n" for i in range(40))


@pytest.fixture
def no_training(monkeypatch):
    return lambda: monkeypatch.setattr("ibrun.training.fused.engine.FusedEngine.advance", None)


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("comparison.csv", "dataset=file dataset.path=comparison.csv seed=1,2"),
        ("comparison_outcomes.pdf", "seed=1,2"),
        ("comparison_2.png", "seed=range(40)"),
        ("figure_4.png", "experiment=figure_4"),
        ("figure_6_curve.csv", "experiment=figure_6"),
        ("animation.gif", "experiment=animation"),
        ("report.html", "paper"),
        ("ibrun.json", ""),
    ],
)
@pytest.mark.slow
def test_a_users_file_is_named_and_kept(ibrun_in, name, line):
    Path(name).write_text(TABLE)
    before = contents()
    status, _, err = ibrun_in(f"{line} {TINY} output=.")
    assert status == 2
    assert name in err
    assert contents() == before


@pytest.mark.slow
def test_only_ibruns_own_unchanged_files_are_set_aside(ibrun_in):
    Path("earlier/1").mkdir(parents=True)
    for name in ("comparison_notes.csv", "earlier/1/comparison.csv", ".lock"):
        Path(name).write_text("mine")
    before = contents()
    ibrun_in(f"{UNDRAWN} seed=0,1 output=.")
    first = ibrun.load(".")
    assert "Reusing 2 of 3" in ibrun_in(f"{UNDRAWN} seed=0,1,2 output=.")[1]
    assert before.items() <= contents().items()
    assert len(pd.read_csv("earlier/2/comparison.csv")) == 2
    xr.testing.assert_equal(ibrun.load("earlier/2").mi_xt, first.mi_xt)

    assert "would be moved" in ibrun_in("dataset=file dataset.path=comparison.csv dataset.label=seed output=.")[2]
    Path("comparison.csv").write_text("my own edits")
    assert "comparison.csv" in ibrun_in(f"{UNDRAWN} seed=0,1,2 output=.")[2]
    assert ibrun_in("plot .")[0]
    assert ibrun_in(f"{UNDRAWN} output=.")[0] == 0
    assert Path("comparison.csv").read_text() == "my own edits"


def test_jobs_are_reused_only_when_settings_and_version_match(ibrun_in, monkeypatch):
    ibrun_in(f"{UNDRAWN} seed=0,1 output=out")
    assert "Reusing 1 of 1" in ibrun_in(f"{UNDRAWN} seed=1 output=out")[1]
    assert "Reusing" not in ibrun_in(f"{UNDRAWN} seed=1 optimizer.lr=0.1 output=out")[1]
    assert "Reusing" not in ibrun_in(f"{UNDRAWN} seed=1 fresh=true output=out")[1]
    monkeypatch.setattr("ibrun.runner.job.VERSION", "99")
    assert "Reusing" not in ibrun_in(f"{UNDRAWN} seed=1 output=out")[1]


@pytest.fixture
def titles_as_figures(monkeypatch):
    """Give each job one figure, whose files hold only the title."""

    def draw(*_):
        return dict.fromkeys(figure_files("plane"), str(figure_settings().title).encode())

    monkeypatch.setattr("ibrun.runner.job_files.draw_job", draw)


def test_an_edited_file_of_a_job_is_never_lost(ibrun_in, titles_as_figures):
    line = f"{TINY} output=out"
    ibrun_in(line)
    (job,) = Path("out").glob("tishby*")
    for name in ("plane.pdf", "results.csv"):
        (job / name).write_text("my edit")
    edited = contents(job)
    assert ibrun_in(line)[0] == 0
    assert contents(job) == edited

    # An edited file moves only when a new one needs its name, and an unedited one never does.
    assert ibrun_in(f"{line} figure.title=New figure.formats=png")[2] == ""
    assert "plane.pdf" in ibrun_in(f"{line} figure.title=New")[2]
    assert "results.csv" in ibrun_in(f"{line} fresh=true")[2]
    assert ibrun_in("plot out figure.title=Last figure.formats=png")[2] == ""
    assert ibrun_in("plot out figure.title=Last")[2] == ""
    assert contents(job / "earlier") == {
        job / "earlier" / name: b"my edit" for name in ("1/plane.pdf", "2/results.csv")
    }
    assert (job / "plane.pdf").read_text() == "Last"


def test_a_missing_file_of_a_job_is_made_again_and_so_is_a_damaged_summary(ibrun_in, titles_as_figures):
    ibrun_in(f"{TINY} output=out")
    (job,) = Path("out").glob("tishby*")
    before = contents(job)
    for name in ("results.csv", "summary.json", "plane.png"):
        (job / name).unlink()
        assert ibrun_in(f"{TINY} output=out")[0] == 0
        assert contents(job) == before

    (job / "summary.json").write_text("{")
    assert ibrun_in(f"{TINY} output=out")[0] == 0
    assert before.items() <= contents(job).items()


@pytest.fixture
def edit_ibrun(tmp_path, monkeypatch):
    """Edit a file of ibrun as far as its checksums can tell, which look at a stand-in for the package."""
    package = source_code.PACKAGE
    monkeypatch.setattr(source_code, "PACKAGE", tmp_path / "ibrun")

    def edit(name):
        assert (package / name).is_file()
        (source_code.PACKAGE / name).parent.mkdir(parents=True, exist_ok=True)
        (source_code.PACKAGE / name).write_text("edited = True")
        source_code.code_checksum.cache_clear()

    source_code.code_checksum.cache_clear()
    yield edit
    source_code.code_checksum.cache_clear()


def test_an_edit_to_ibrun_makes_again_just_what_depends_on_it(ibrun_in, edit_ibrun, monkeypatch):
    def run():
        """Return the number of trainings and of jobs so far, and the terminal's summary."""
        status, out, _ = ibrun_in(f"{UNDRAWN} output=out")
        assert status == 0
        return len(list(Path("out").glob("*/weights.npy"))), len(list(Path("out").glob("*/results.nc"))), out

    assert "at H(X)" in run()[2]
    monkeypatch.setattr("ibrun.plane.summary.ceiling_name", lambda _: "the top")
    edit_ibrun("plane/summary.py")
    trainings, jobs, out = run()
    assert (trainings, jobs, "at the top" in out) == (1, 1, True)

    monkeypatch.setattr("ibrun.plane.phases.transition", lambda results: results.ceiling * 0 + 3)
    edit_ibrun("plane/phases.py")
    assert "transition  epoch 3" in run()[2]

    coarse = ibrun.run(*UNDRAWN.split(), "estimator.bins=2", output="coarse")
    monkeypatch.setattr("ibrun.estimators.auto.Auto.for_data", lambda *_: Binning(bins=2))
    edit_ibrun("estimators/auto.py")
    assert run()[:2] == (1, 3)
    xr.testing.assert_equal(ibrun.load("out"), coarse)

    edit_ibrun("training/engine.py")
    assert run()[:2] == (2, 4)


def test_a_copy_of_a_job_is_never_taken_for_it(ibrun_in):
    ibrun_in(f"{UNDRAWN} output=out")
    (job,) = Path("out").glob("tishby*")
    for prefix in ("a_copy_of_", "zz_"):
        shutil.copytree(job, f"out/{prefix}{job.name}")
    written = {path: path.stat().st_mtime_ns for path in Path("out").glob("*/results.nc")}
    assert ibrun_in(f"{UNDRAWN} output=out fresh=true")[0] == 0
    assert [path.parent for path, time in written.items() if path.stat().st_mtime_ns != time] == [job]


@pytest.mark.slow
def test_a_later_command_measures_an_earlier_ones_training(ibrun_in, no_training):
    ibrun_in(f"{UNDRAWN} estimator.bins=30,100 output=direct")
    ibrun_in(f"{UNDRAWN} estimator.bins=10,30 output=out")
    shutil.copytree("out", "again")
    assert ibrun_in(f"{UNDRAWN} estimator.bins=30,100 output=again fresh=true")[0] == 0
    no_training()
    assert ibrun_in(f"{UNDRAWN} estimator.bins=30,100 output=out")[0] == 0
    for folder in ("out", "again"):
        xr.testing.assert_equal(ibrun.load(folder).mi_xt, ibrun.load("direct").mi_xt)
    assert ibrun_in("measure again/earlier/1 estimator=adaptive figure.formats=[]")[0] == 0


@pytest.mark.parametrize("trainer_is_deleted", [False, True])
def test_a_measurement_that_was_stopped_goes_on_by_itself(ibrun_in, monkeypatch, trainer_is_deleted):
    from ibrun.runner.checkpoint import Checkpoint

    ibrun_in(f"{UNDRAWN} estimator=adaptive output=direct")
    save = Checkpoint.save

    def stop_after_one_chunk(checkpoint, state):
        save(checkpoint, state)
        if not state:  # Only a job that measures stored weights has no state beside its records.
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ibrun.runner.checkpoint.SECONDS_BETWEEN", 0)
        patch.setattr(Checkpoint, "save", stop_after_one_chunk)
        assert ibrun_in(f"{UNDRAWN} estimator=binning,adaptive output=out")[0] == 130
    assert list(Path("out").glob("*adaptive*/.partial/state.npz"))
    if trainer_is_deleted:
        shutil.rmtree(next(Path("out").glob("*binning*")))
    assert ibrun_in(f"{UNDRAWN} estimator=adaptive output=out")[0] == 0
    xr.testing.assert_equal(ibrun.load("out"), ibrun.load("direct"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Return the output folder of a run with these keys, which is trained once for all tests."""

    @cache
    def train(keys):
        folder = tmp_path_factory.mktemp("trained")
        assert main.run([*f"{UNDRAWN} {keys}".split(), f"output={folder}"]) == 0
        return folder

    return train


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("estimator.bins=10,30", "estimator=adaptive", {"estimator.bins": ["10 adaptive bins", "30 adaptive bins"]}),
        ("estimator.bins=10,30", "estimator.width=0.5", {None: ["bins of width 0.5"]}),
        ("estimator.bins=10,30", "estimator.bins=5,6", {"estimator.bins": ["5 bins", "6 bins"]}),
        ("estimator=binning,adaptive", "measure.data=test", {"estimator": ["30 bins", "30 adaptive bins"]}),
        ("estimator=binning,adaptive", "estimator=preactivation estimator.bins=9", {None: ["9 bins equal in"]}),
        ("protocol=saxe", "estimator=adaptive,preactivation", {"estimator": ["30 adaptive bins", "30 bins equal in"]}),
        ("seed=0,1", "estimator.width=0.5", {"seed": ["bins of width 0.5"] * 2}),
    ],
)
@pytest.mark.slow
def test_measuring_a_sweep_gives_one_rightly_labelled_job_for_each_setting(ibrun_in, trained, first, second, expected):
    from ibrun.results.index import read_index

    shutil.copytree(trained(first), "out")
    assert ibrun_in(f"measure out {second} figure.formats=[] output=again")[0] == 0
    jobs = read_index(Path("again")).sweeps[0].jobs
    ((key, captions),) = expected.items()
    assert [list(job.coordinates) for job in jobs] == [[key] if key else []] * len(captions)
    for job, caption in zip(jobs, captions, strict=True):
        assert ibrun.load(Path("again") / job.folder).estimator.startswith(caption)


def test_a_job_that_does_not_take_a_swept_key_runs_once_and_is_not_labelled_with_it(ibrun_in):
    assert ibrun_in(f"{UNDRAWN} estimator=binning,kde estimator.bins=10,30 measure.data=test output=out")[0] == 0
    table = pd.read_csv("out/comparison.csv")
    assert table["estimator.bins"].fillna(0).tolist() == [10, 30, 0]
    kernel = ibrun.load("out").mi_xt.sel(estimator="kde")
    assert kernel.notnull().all()
    assert (kernel.diff("estimator.bins") == 0).all()


@pytest.mark.parametrize(
    "line", ["measure out estimator.bins=10 figure.formats=[]", f"{UNDRAWN} estimator.bins=10 output=out"]
)
def test_damaged_weights_are_named_and_never_measured(ibrun_in, line):
    ibrun_in(f"{UNDRAWN} output=out")
    (path,) = Path("out").glob("*/weights.npy")
    weights = np.load(path)
    weights[-1, 1, -1] += 0.001
    np.save(path, weights)
    status, _, err = ibrun_in(line)
    assert status == 2
    assert f"{path.parent.name}/weights.npy" in err
    assert ibrun_in(f"{UNDRAWN} output=out fresh=true")[0] == 0
    assert ibrun_in(line)[0] == 0
