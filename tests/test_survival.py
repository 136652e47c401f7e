"""Kills, full disks, rival commands, damage and launchers."""

import errno
import os
import random
import resource
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import xarray as xr
from processes import TINY, assert_same, start, status_after, wait_for

import ibrun
from ibrun.options.building import SHIPPED
from ibrun.results.files import LOCK, locked
from ibrun.results.stored import read_results
from ibrun.runner.checkpoint import Checkpoint
from ibrun.runner.launching import Launcher

pytestmark = pytest.mark.usefixtures("no_figures")


def checkpoints():
    found = set()
    for path in Path("out").glob("*/.partial/state.npz"):
        with suppress(FileNotFoundError):
            found.add((path, path.stat().st_mtime_ns))
    return found


@pytest.fixture
def interrupt(ibrun_in, monkeypatch):
    """Run a line in this process, and stop it just after its second checkpoint."""
    save = Checkpoint.save

    def run(line):
        saved = []

        def save_then_stop(self, state):
            save(self, state)
            saved.append(state)
            if len(saved) == 2:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "due", True)
            patch.setattr(Checkpoint, "save", save_then_stop)
            patch.setattr("ibrun.runner.checkpoint.CHUNK_SECONDS", 1e-9)
            assert ibrun_in(line)[0] == 130

    return run


@pytest.fixture
def resumed(monkeypatch):
    """Record, for each checkpoint that this process opens, whether the work went on from it."""
    outcomes = []
    load = Checkpoint.load

    def watched(self):
        state = load(self)
        outcomes.append(state is not None)
        return state

    monkeypatch.setattr(Checkpoint, "load", watched)
    return outcomes


@pytest.mark.parametrize(
    ("line", "signals"),
    [
        ("epochs=3000 repeats=2 optimizer=adam", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM]),
        ("epochs=60 repeats=2 optimizer=adam engine=torch device=cpu", [signal.SIGKILL]),
    ],
)
@pytest.mark.slow
def test_killed_runs_end_with_the_numbers_of_an_unbroken_one(ibrun_in, resumed, line, signals):
    ibrun_in(f"{line} output=whole")
    rng = random.Random(0)
    for signal_number in signals:
        before = checkpoints()
        process = start(f"{line} output=out")
        wait_for(lambda before=before: checkpoints() - before, process)
        time.sleep(rng.uniform(0, 0.04))
        process.send_signal(signal_number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status_after(signal_number)

    assert ibrun_in(f"{line} output=out")[0] == 0
    assert resumed == [False, True]
    assert_same("whole", "out")


@pytest.mark.slow
def test_the_workers_of_a_killed_sweep_end_with_it(ibrun_in):
    side_by_side = "import ibrun.runner.launching as sharing; sharing.thread_count = lambda: 2"
    process = start("epochs=10000000 repeats=1 measure.points=2 seed=0,1 output=out", before=side_by_side)
    wait_for(lambda: len(list(Path("out").glob("*/.progress"))) == 2, process)
    workers = psutil.Process(process.pid).children(recursive=True)
    assert len(workers) >= 2

    process.kill()
    try:
        process.communicate(timeout=60)  # every worker holds the command's output open until it ends
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()


@pytest.mark.slow
def test_the_default_command_runs_from_a_read_only_install_and_home(tmp_path):
    """Files stand where the cache folders would be made, which stops even the superuser."""
    package = tmp_path / "install" / "ibrun"
    shutil.copytree(Path(ibrun.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(SHIPPED, package / "configs", ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    installed = set(package.rglob("*"))

    variables = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_", "MPL"))}
    variables |= {"HOME": str(tmp_path / "home"), "PYTHONPATH": str(package.parent)}
    variables["NUMBA_OPT"] = "0"  # nothing can be cached, and optimising would take most of the test's time
    check = f"import ibrun; assert ibrun.__path__ == [{str(package)!r}]"
    line = "epochs=1 repeats=1 architecture.widths=[] figure.formats=[] output=out"
    process = start(line, before=check, cwd=tmp_path, env=variables)
    _, err = process.communicate()

    assert process.returncode == 0, err
    assert ibrun.load(tmp_path / "out").mi_xt.notnull().all()
    assert set(package.rglob("*")) == installed


@pytest.mark.parametrize("keys", ["optimizer=sgld", "optimizer=adam engine=torch device=cpu"])
def test_a_run_can_be_stopped_again_and_again(ibrun_in, interrupt, resumed, keys):
    line = f"epochs=12 repeats=2 {keys}"
    ibrun_in(f"{line} output=whole")
    for _ in range(3):
        interrupt(f"{line} output=out")
    assert ibrun_in(f"{line} output=out")[0] == 0
    assert resumed == [False, False, True, True, True]
    assert_same("whole", "out")


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 if path.suffix == ".npz" else -1] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:130])


@pytest.mark.parametrize("damage", [flip_a_bit, cut_short, Path.unlink])
@pytest.mark.slow
def test_a_damaged_checkpoint_or_log_starts_the_job_again(ibrun_in, interrupt, resumed, damage):
    ibrun_in(f"{TINY} output=whole")
    interrupt(f"{TINY} output=stopped")
    (scratch,) = Path("stopped").glob("*/.partial")
    logs = sorted(scratch.glob("*.npy"))
    assert logs

    for path in (scratch / "state.npz", logs[0], scratch / "weights.npy"):
        shutil.copytree("stopped", "out")
        damage("out" / path.relative_to("stopped"))
        assert ibrun_in(f"{TINY} output=out")[0] == 0
        assert not resumed[-1]
        assert_same("whole", "out")
        shutil.rmtree("out")


def test_no_damaged_byte_of_a_checkpoint_gives_an_error_or_a_wrong_state(tmp_path):
    checkpoint = Checkpoint(tmp_path, "job")
    checkpoint.save({"epoch": 7})
    path = tmp_path / "state.npz"
    content = path.read_bytes()
    for position in range(len(content)):
        for mask in (1, 255):
            damaged = bytearray(content)
            damaged[position] ^= mask
            path.write_bytes(damaged)
            assert checkpoint.load() in (None, {"epoch": 7})


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_run_goes_on_afterwards(ibrun_in):
    line = "epochs=1000 repeats=4"
    ibrun_in(f"{line} output=whole")

    # Python ignores SIGXFSZ, so a write beyond this limit fails as on a full disk.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        status, _, err = ibrun_in(f"{line} output=out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "disk is full" in err
    assert "Traceback" not in err

    assert ibrun_in(f"{line} output=out")[0] == 0
    assert_same("whole", "out")


@pytest.mark.parametrize("name", ["results.nc", "weights.npy", "results.csv"])
def test_a_file_that_is_open_elsewhere_on_windows_is_named(ibrun_in, monkeypatch, name):
    replace = Path.replace

    def replace_unless_open(source, target):
        if target.name == name and target.exists():
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        return replace(source, target)

    ibrun_in(f"{TINY} output=out")
    (path,) = Path("out").glob(f"*/{name}")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_unless_open)
        status, _, err = ibrun_in(f"{TINY} output=out fresh=true")
    assert status == 1
    assert f"{path}: Access is denied. Close it if another program has it open" in err

    monkeypatch.setattr("ibrun.plane.task.Plane.run", None)  # the finished work was kept
    assert ibrun_in(f"{TINY} output=out")[0] == 0


def test_results_that_cannot_be_opened_are_not_called_damaged(monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    monkeypatch.setattr(Path, "read_bytes", refuse)
    with pytest.raises(ibrun.UserError, match=r"results\.nc: Permission denied\. Close it"):
        read_results(Path("job"))


def test_a_launched_job_finishes_while_its_progress_is_open_on_windows(ibrun_in, monkeypatch):
    unlink = Path.unlink

    def unlink_unless_open(path, **options):
        if "progress" in path.name:
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    launcher = Launcher(lambda calls: [call() for call in calls], None, 1)
    monkeypatch.setattr("ibrun.cli.launchers.make_launcher", lambda *_: launcher)
    assert ibrun_in(f"{TINY} output=out")[0] == 0
    assert "Reusing 1 of 1" in ibrun_in(f"{TINY} output=out")[1]


def test_a_second_command_on_a_folder_is_turned_away(ibrun_in):
    with locked(Path("out")):
        status, _, err = ibrun_in(f"{TINY} output=out")
    assert status == 2
    assert "Another ibrun command" in err
    assert [path.name for path in Path("out").iterdir()] in ([], [LOCK])


def test_damaged_and_newer_files_get_clear_errors(ibrun_in):
    ibrun_in(f"{TINY} output=out")
    (path,) = Path("out").glob("*/results.nc")
    results = ibrun.load("out")
    content = path.read_bytes()
    flipped = bytearray(content)
    flipped[content.index(results.mi_xt.values[0, 0].tobytes())] ^= 1
    for bad in (content[: len(content) // 2], b"", bytes(flipped)):
        path.write_bytes(bad)
        status, _, err = ibrun_in("plot out")
        assert status
        assert "damaged" in err

    results.assign_attrs(format_version=99).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ibrun.UserError, match="Upgrade ibrun"):
        ibrun.load("out")
    assert ibrun_in(f"{TINY} output=out fresh=true")[0] == 0
    xr.testing.assert_equal(ibrun.load("out"), results)


def test_a_job_too_large_for_the_disk_is_refused_and_a_large_one_announced(ibrun_in, monkeypatch):
    line = "architecture.widths=[1000,1000] repeats=1 output=out"
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**8))
    assert "1.3 GB of disk space" in ibrun_in(line)[2]
    assert not Path("out").exists()

    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**10))
    monkeypatch.setattr("ibrun.runner.execute.run_jobs", lambda *_: {})
    assert "will write 1.2 GB of weights" in ibrun_in(line)[2]


@pytest.mark.parametrize("launcher", ["joblib hydra.launcher.n_jobs=2", "submitit_local"])
@pytest.mark.slow
def test_launchers_give_the_serial_numbers_and_bring_back_causes(ibrun_in, monkeypatch, launcher):
    """Their workers have one thread each, so this also shows that the number of threads changes no number."""
    monkeypatch.setenv("OMP_NUM_THREADS", os.environ.get("OMP_NUM_THREADS", ""))  # restored after the launcher sets it
    monkeypatch.setattr("ibrun.cli.launchers.thread_count", lambda: 2)
    line = "epochs=50 repeats=3 seed=0,1 figure.formats=[]"
    ibrun_in(f"{line} output=serial")

    # A folder where the second job needs a file makes that job fail in its worker.
    obstacle = Path("out") / next(Path("serial").glob("seed=1*")).name / ".partial" / "state.npz"
    obstacle.mkdir(parents=True)
    status, _, err = ibrun_in(f"{line} output=out hydra/launcher={launcher}")
    assert status == 1
    assert f"failed: Cannot use {obstacle.absolute()}" in err
    assert len(list(Path("out").glob("*/results.nc"))) == 1

    obstacle.rmdir()
    assert "Reusing 1 of 2" in ibrun_in(f"{line} output=out")[1]
    assert_same("serial", "out")
    assert Path("out/comparison.csv").read_bytes() == Path("serial/comparison.csv").read_bytes()


def test_a_worker_that_dies_takes_no_other_job_with_it(ibrun_in, monkeypatch):
    def launch(calls):
        for call in calls:
            if call.args[0].settings["seed"] == 0:
                raise RuntimeError("out of memory")
            call()

    monkeypatch.setattr("ibrun.cli.launchers.make_launcher", lambda *_: Launcher(launch, None, 0))
    status, _, err = ibrun_in(f"{TINY} seed=0,1,2 figure.formats=[] output=out")
    assert (status, err.count("out of memory"), err.count("second try")) == (1, 1, 1)
    assert ibrun.load("out").mi_xt.notnull().all(["network", "epoch", "layer"]).values.tolist() == [False, True, True]
