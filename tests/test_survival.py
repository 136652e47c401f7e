"""Kills, full disks, rival commands, damage, launchers and old files."""

import json
import os
import random
import resource
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import ibrun
from ibrun.store.locks import locked

TINY = "epochs=20 repeats=2"
# The real command, except that it checkpoints all the time, in short stretches, and draws nothing.
EAGER = """
import ibrun.report.folder, ibrun.report.plane, ibrun.report.sweeps, ibrun.store.journal, ibrun.studies.pacing
ibrun.store.journal._INTERVAL, ibrun.studies.pacing._STRETCH = 0, 0.02
ibrun.report.plane.draw = ibrun.report.sweeps.save = lambda *_: None
ibrun.report.folder.thread_count = lambda: 1
from ibrun.cli.main import main
main()
"""


def start(line, **options):
    command = [sys.executable, "-c", EAGER, *shlex.split(line)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def checkpoints():
    found = set()
    for path in Path("out").glob("*/.partial/state.npz"):
        try:
            found.add((path, path.stat().st_mtime_ns))
        except FileNotFoundError:
            continue
    return found


def assert_same(a, b):
    xr.testing.assert_equal(ibrun.load(a), ibrun.load(b))
    for path in Path(a).glob("*/weights.npy"):
        np.testing.assert_array_equal(np.load(path), np.load(Path(b) / path.relative_to(a)))
    assert not list(Path(b).glob("*/.partial"))


@pytest.mark.parametrize(
    "line", ["epochs=6000 repeats=4 optimizer=adam,sgld", "epochs=150 repeats=2 optimizer=adam engine=torch device=cpu"]
)
def test_killed_runs_end_with_the_numbers_of_an_unbroken_one(ibrun_in, no_figures, line):
    ibrun_in(f"{line} output=whole")
    rng = random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGTERM):
        before = checkpoints()
        process = start(f"{line} output=out", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        while not checkpoints() - before and process.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.1))
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-9 if signal_number == signal.SIGKILL else 130)
    assert checkpoints()
    assert ibrun_in(f"{line} output=out")[0] == 0
    assert_same("whole", "out")


def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(ibrun_in, no_figures):
    line = "epochs=1000 repeats=4"
    ibrun_in(f"{line} output=whole")
    process = start(f"{line} output=out", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)))
    err = process.communicate()[1]
    assert process.returncode == 1
    assert "disk is full" in err
    assert "Traceback" not in err
    assert ibrun_in(f"{line} output=out")[0] == 0
    assert_same("whole", "out")


def test_jobs_are_reused_only_when_settings_and_version_match(ibrun_in, no_figures, monkeypatch):
    ibrun_in(f"{TINY} seed=0,1 output=out")
    first, path = ibrun.load("out"), next(Path("out").glob("seed=0*/results.nc"))
    written = path.stat().st_mtime_ns
    assert "Reusing 2 of 3" in ibrun_in(f"{TINY} seed=0,1,2 output=out")[1]
    assert "Reusing" not in ibrun_in(f"{TINY} seed=0,1 optimizer.lr=0.1 output=out")[1]
    assert ibrun.load("out").sizes["seed"] == 2
    assert path.stat().st_mtime_ns == written
    xr.testing.assert_equal(ibrun.load("out/earlier/1").mi_xt, first.mi_xt)
    assert Path("out/earlier/2/comparison.csv").read_text().count("\n") == 4
    assert "Reusing" not in ibrun_in(f"{TINY} seed=0,1 fresh=true output=out")[1]
    assert path.stat().st_mtime_ns > written
    monkeypatch.setattr("ibrun.studies.job.VERSION", "99")
    assert "Reusing" not in ibrun_in(f"{TINY} seed=0,1 output=out")[1]


def test_a_second_command_on_a_folder_is_turned_away(tmp_path):
    with locked(tmp_path):
        process = start(f"{TINY} output={tmp_path}")
        assert "Another ibrun command" in process.communicate()[1]
    assert [path.name for path in tmp_path.iterdir()] in ([], [".lock"])


def test_damaged_and_newer_files_get_clear_errors(ibrun_in, no_figures):
    ibrun_in(f"{TINY} output=out")
    (path,) = Path("out").glob("*/results.nc")
    results, content = ibrun.load("out"), path.read_bytes()
    flipped = bytearray(content)
    flipped[content.index(results.mi_xt.values[0, 0].tobytes())] ^= 1
    for bad in (content[: len(content) // 2], b"", bytes(flipped)):
        path.write_bytes(bad)
        status, _, err = ibrun_in("plot out")
        assert status
        assert "damaged" in err
    results.assign_attrs(format_version=2).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ibrun.UserError, match="Upgrade ibrun"):
        ibrun.load("out")
    assert ibrun_in(f"{TINY} output=out fresh=true")[0] == 0
    xr.testing.assert_equal(ibrun.load("out"), results)


def test_a_job_too_large_for_the_disk_is_refused_and_a_large_one_announced(ibrun_in, monkeypatch):
    line = "architecture.widths=[1000,1000] repeats=1 output=out"
    with monkeypatch.context() as patch:
        patch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**8))
        assert "1.2 GB of disk space" in ibrun_in(line)[2]
    monkeypatch.setattr("ibrun.studies.command.run_jobs", lambda *_: {})
    assert "will write 1.2 GB of weights" in ibrun_in(line)[2]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_give_the_serial_numbers_and_bring_back_causes(ibrun_in, no_figures, launcher):
    line = f"{TINY} seed=0,1,2"
    ibrun_in(f"{line} output=serial")
    spoiled = Path("out") / next(Path("serial").glob("seed=1*")).name / ".partial"
    spoiled.mkdir(parents=True)
    (spoiled / "state.npz").write_bytes(b"PK\x03\x04 cut short")
    process = start(f"{line} output=out hydra/launcher={launcher}")
    assert "failed: The checkpoint in" in process.communicate()[1]
    assert process.returncode == 1
    assert len(list(Path("out").glob("*/results.nc"))) == 2
    shutil.rmtree(spoiled)
    assert "Reusing 2 of 3" in ibrun_in(f"{line} output=out")[1]
    assert_same("serial", "out")
    assert Path("out/comparison.csv").read_bytes() == Path("serial/comparison.csv").read_bytes()


def test_a_worker_that_dies_takes_no_other_job_with_it(ibrun_in, no_figures, monkeypatch):
    from ibrun.studies.launching import Launcher

    def launch(tasks):
        for task in tasks:
            if task.args[0].config.seed == 0:
                raise RuntimeError("out of memory")
            task()

    monkeypatch.setattr("ibrun.cli.launchers.make_launcher", lambda *_: Launcher(launch, None, 0))
    status, _, err = ibrun_in(f"{TINY} seed=0,1,2 output=out")
    assert (status, err.count("out of memory")) == (1, 1)
    assert ibrun.load("out").mi_xt.notnull().all(["network", "epoch", "layer"]).values.tolist() == [False, True, True]


def test_one_thread_gives_the_same_numbers(ibrun_in, no_figures):
    ibrun_in("epochs=50 repeats=3 output=whole")
    start("epochs=50 repeats=3 output=out", env=os.environ | {"OMP_NUM_THREADS": "1"}).communicate()
    assert_same("whole", "out")


def test_a_run_stored_in_format_1_opens_whole(ibrun_in):
    shutil.copytree(Path(__file__).parent / "fixtures" / "format_1" / "sweep", "old")
    results = ibrun.load("old")
    assert results.mi_xt.sizes == {"architecture.depth": 2, "network": 2, "epoch": 6, "layer": 3}
    job = Path("old") / results.folder.values[1]
    stored = json.loads((job / "summary.json").read_text())
    assert results.mi_xt[1, :, -1].mean("network").values == pytest.approx(
        [x["mi_xt"]["value"] for x in stored["layers"]]
    )
    assert ibrun_in(f"plot {job}")[0] == 0
    assert ibrun_in(f"measure {job} estimator.bins=30 output=again")[0] == 0
    xr.testing.assert_allclose(ibrun.load("again"), ibrun.load(job), atol=5e-3)
