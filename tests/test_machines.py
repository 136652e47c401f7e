"""Slurm, memory limits, narrow encodings, Ctrl-C and the declared dependencies."""

import ast
import importlib.metadata
import os
import re
import signal
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from processes import EAGER, TINY, assert_same, start, wait_for

import ibrun
from ibrun.runner import resources as memory
from ibrun.runner.launching import Launcher, TooManyJobs

pytestmark = pytest.mark.usefixtures("no_figures")

ROOT = Path(__file__).parents[1]
SLURM = "hydra/launcher=submitit_slurm"

# A stand-in for Slurm. It runs each task of an array in the background, and again whenever it asks to be requeued.
SBATCH = r"""
last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
echo $((${last:-0} + 1)) >> "$FAKE/sizes"
if [ -n "$REFUSAL" ]; then echo "sbatch: error: Batch job submission failed: $REFUSAL" >&2; exit 1; fi
for task in $(seq 0 ${last:-0}); do
  (
    export SLURM_JOB_ID=$$
    if [ -n "$last" ]; then export SLURM_JOB_ID=$$_$task SLURM_ARRAY_JOB_ID=$$ SLURM_ARRAY_TASK_ID=$task; fi
    while bash "$1"; rm "$FAKE/requeue-$SLURM_JOB_ID"; do :; done
    echo "$SLURM_JOB_ID|COMPLETED|node" >> "$FAKE/states"
  ) >> "$FAKE/log" 2>&1 &
done
echo "Submitted batch job $$"
"""
SCRIPTS = {
    "sbatch": SBATCH,
    "srun": f'exec "{sys.executable}" "$FAKE/worker.py" "${{@: -1}}"',
    "scontrol": 'touch "$FAKE/requeue-$2"',
    "sacct": 'echo "JobID|State|NodeList"; cat "$FAKE/states"',
}

# Submitit's worker, which gets Slurm's signals at its first checkpoint: task 0 for its time limit, task 1 pre-empted.
WORKER = """
import os, signal, sys
from submitit.core.submission import process_job
Checkpoint = ibrun.runner.checkpoint.Checkpoint
load, save = Checkpoint.load, Checkpoint.save

def watched_load(self):
    state = load(self)
    with open(os.environ["FAKE"] + "/starts", "a") as file:
        print("fresh" if state is None else "resumed", file=file)
    if state is None:
        Checkpoint.save = save_then_signal
    return state

def save_then_signal(self, state):
    save(self, state)
    if os.environ.get("SLURM_ARRAY_TASK_ID") == "1":
        signal.raise_signal(signal.SIGTERM)
    else:
        signal.getsignal(signal.SIGUSR2).__self__._start_time -= 3600
    signal.raise_signal(signal.SIGUSR2)

Checkpoint.load = watched_load
process_job(sys.argv[1])
"""


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    folder = tmp_path / "slurm"
    folder.mkdir()
    for name, script in SCRIPTS.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (folder / name).chmod(0o755)
    (folder / "worker.py").write_text(EAGER + WORKER)
    (folder / "states").touch()
    monkeypatch.setenv("FAKE", str(folder))
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    return folder


@pytest.mark.slow
def test_jobs_are_requeued_at_a_time_limit_or_pre_emption_and_resume(ibrun_in, slurm):
    ibrun_in(f"{TINY} seed=0,1 output=whole")
    status, _, err = ibrun_in(f"{TINY} seed=0,1 output=out {SLURM}")
    assert status == 0, err
    assert (slurm / "sizes").read_text().split() == ["2"]
    assert sorted((slurm / "starts").read_text().split()) == ["fresh", "fresh", "resumed", "resumed"]
    assert "this job is timed-out" in (slurm / "log").read_text()
    assert "this job is preempted" in (slurm / "log").read_text()
    assert_same("whole", "out")


def test_a_job_with_no_requeues_left_says_so_and_keeps_its_checkpoint(ibrun_in, slurm):
    status, _, err = ibrun_in(f"{TINY} output=out {SLURM} hydra.launcher.max_num_timeout=0")
    assert status == 1
    assert "reached its time limit" in err
    assert list(Path("out").glob("*/.partial/state.npz"))


@pytest.mark.parametrize(
    ("refusal", "sizes"),
    [
        ("Invalid partition name specified", ["3"]),
        ("Invalid job array specification", ["3", "2", "1"]),
        ("QOSMaxSubmitJobPerUserLimit", ["3", "2", "1"]),
    ],
)
def test_slurms_refusal_is_reported_and_only_a_limit_on_size_is_tried_again(
    ibrun_in, slurm, monkeypatch, refusal, sizes
):
    monkeypatch.setenv("REFUSAL", refusal)
    status, _, err = ibrun_in(f"{TINY} seed=0,1,2 output=out {SLURM}")
    assert status == 2
    assert f"ibrun: Slurm refused the submission: Batch job submission failed: {refusal}." in err
    assert (slurm / "sizes").read_text().split() == sizes


def test_too_large_an_array_goes_in_smaller_ones_and_says_why(ibrun_in, monkeypatch):
    taken = []

    def launch(calls):
        if len(calls) > 2:
            raise TooManyJobs("Too large.")
        taken.append(len(calls))
        for call in calls:
            call()

    monkeypatch.setattr("ibrun.cli.launchers.make_launcher", lambda *_: Launcher(launch, None, 0))
    status, _, err = ibrun_in(f"{TINY} seed=0,1,2,3,4 output=out")
    assert status == 0
    assert taken == [2, 2, 1]
    assert "Too large. Trying 2 at a time." in err


def test_a_machine_without_slurm_is_refused_before_anything_is_written(ibrun_in, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, _, err = ibrun_in(f"{TINY} output=out {SLURM}")
    assert status == 2
    assert "sbatch" in err
    assert not Path("out").exists()


GB = 10**9


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with 100 GB free, of which this process holds 1 GB. Returns a function that gives it control groups."""
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path / "groups")
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=GB))
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def limit(own, folders):
        (tmp_path / "own").write_text(own)
        for folder, files in folders.items():
            (tmp_path / "groups" / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / "groups" / folder / name).write_text(f"{content}\n")

    return limit


def version_2(limit):
    """A group that uses 6 GB: 3 GB of cached files, this process, and 2 GB of others."""
    cache = f"anon {3 * GB}\nactive_file {GB}\ninactive_file {2 * GB}"
    return {"memory.max": limit, "memory.current": 6 * GB, "memory.stat": cache}


def version_1(limit):
    cache = f"inactive_file 0\ntotal_active_file {GB}\ntotal_inactive_file {2 * GB}"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": 6 * GB, "memory.stat": cache}


@pytest.mark.parametrize(
    ("own", "folders", "free"),
    [
        ("0::/\n", {"": version_2(8 * GB)}, 6),
        ("0::/\n", {"": version_2("max")}, 100),
        ("0::/\n", {"": version_2(500 * GB)}, 100),
        ("0::/job/step\n", {"job": version_2(8 * GB), "job/step": version_2("max")}, 6),
        ("0::/job/step\n", {"job": version_2(8 * GB), "job/step": version_2(7 * GB)}, 5),
        ("0::/job\n", {"other": version_2(8 * GB)}, 100),
        ("5:cpu,cpuacct:/a\n4:memory:/docker/abc\n0::/\n", {"memory": version_1(8 * GB)}, 6),
        ("4:memory:/slurm/job\n", {"memory": version_1(2**63 - 4096), "memory/slurm/job": version_1(9 * GB)}, 7),
    ],
)
def test_free_memory_is_the_least_that_any_control_group_leaves(machine, own, folders, free):
    machine(own, folders)
    assert memory.free_memory().free == free * GB


@pytest.mark.parametrize(
    ("variables", "free"),
    [
        ({"SLURM_MEM_PER_NODE": "4096"}, 2**32),
        ({"SLURM_MEM_PER_CPU": "1024", "SLURM_CPUS_ON_NODE": "2"}, 2**31),
        ({"SLURM_MEM_PER_NODE": "0"}, 100 * GB),
        ({}, 100 * GB),
    ],
)
def test_free_memory_is_at_most_what_slurm_granted(machine, monkeypatch, variables, free):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert memory.free_memory().free == free


def test_a_job_beyond_a_containers_limit_is_refused_up_front(ibrun_in, machine):
    machine("0::/\n", {"": version_2(2 * GB + 10**8)})
    status, _, err = ibrun_in(f"{TINY} output=out")
    assert status == 2
    assert "100 MB is free under the limit of this container" in err
    assert not Path("out").exists()


@pytest.mark.slow
def test_everything_prints_in_an_encoding_without_greek_letters(tmp_path):
    narrow = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "cwd": tmp_path, "encoding": "cp1252"}
    (tmp_path / "η.csv").write_text("a,b,label\n" + "".join(f"{n},{n % 7},{n % 2}\n" for n in range(40)))
    table = "dataset=file dataset.path=η.csv"
    processes = [start("--help", "", **narrow), start(f"--cfg {table}", "", **narrow)]
    processes.append(start(f"{TINY} output=β", **narrow))
    usage, settings, results = (process.communicate() for process in processes)

    assert [process.returncode for process in processes] == [0, 0, 0], (usage, settings, results)
    assert "hydra/launcher" in usage[0]
    assert yaml.safe_load(settings[0])["dataset"]["path"].endswith("η.csv")
    assert "Files are in \\u03b2" in results[0]


# Each is a command that gets Ctrl-C at a place where Python's KeyboardInterrupt alone does not stop it.
SWALLOWERS = {
    "destructor": "type('Doomed', (), {'__del__': lambda self: press()})()",
    "callback": "ctypes.CFUNCTYPE(None)(press)()",
    "caught": "with contextlib.suppress(BaseException): press()",
    "converted": "try: press()\n    except BaseException: raise ImportError",
    "busy thread": "threading.Thread(target=time.sleep, args=[60]).start(); press()",
}
SWALLOWING = """
import contextlib, ctypes, subprocess, threading, time, ibrun.cli.main
ibrun.cli.main.GRACE_SECONDS = 0.1
def press():
    signal.raise_signal(signal.SIGINT)
def command(_):
    {}
    subprocess.Popen(["sleep", "60"])  # a worker, which would hold the test's pipes open
    time.sleep(60)
ibrun.cli.main.dispatch = command
"""


@pytest.mark.parametrize("place", SWALLOWERS)
def test_ctrl_c_stops_the_command_wherever_it_lands(place):
    process = start("", SWALLOWING.format(SWALLOWERS[place]))
    err = process.communicate(timeout=30)[1]
    assert process.returncode == 130
    assert err.strip() == "ibrun: stopped. The same command goes on from here."


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("launcher", "send", "signal_number"),
    [("joblib hydra.launcher.n_jobs=2", os.killpg, signal.SIGINT), ("submitit_local", os.kill, signal.SIGTERM)],
)
@pytest.mark.slow
def test_a_stopped_command_leaves_no_worker_behind(tmp_path, launcher, send, signal_number):
    line = f"epochs=1000000 repeats=1 seed=0,1 output={tmp_path} hydra/launcher={launcher}"
    process = start(line, start_new_session=True)
    try:
        wait_for(lambda: list(tmp_path.glob("*/.partial/weights.npy")), process)
        workers = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, signal_number)
        err = process.communicate(timeout=30)[1]
        assert workers
        assert not any(map(running, psutil.wait_procs(filter(running, workers), timeout=2)[1]))
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 130
    assert "ibrun: stopped" in err
    assert not list(tmp_path.glob("*/error.txt"))


def test_every_library_that_ibrun_imports_is_declared():
    def normalised(requirement):
        return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")

    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = set(map(normalised, project["dependencies"]))

    imported = set()
    for path in Path(ibrun.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    libraries = imported - sys.stdlib_module_names - {"ibrun"}
    assert {"torch", "yaml", "llvmlite"} <= libraries

    providers = importlib.metadata.packages_distributions()
    assert [name for name in libraries if not declared & set(map(normalised, providers.get(name, [name])))] == []
