"""Helpers for tests that run ibrun as a process of its own."""

import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import xarray as xr

import ibrun

TINY = "epochs=20 repeats=2"

# Makes a process checkpoint all the time, in short stretches.
EAGER = """
import ibrun.runner.checkpoint, ibrun.runner.checkpoint
ibrun.runner.checkpoint.SECONDS_BETWEEN = ibrun.runner.checkpoint.WORK_PER_SAVE = 0
ibrun.runner.checkpoint.CHUNK_SECONDS = 0.02
"""
NO_FIGURES = """
import ibrun.compare.comparison, ibrun.runner.present, ibrun.runner.job_files
ibrun.runner.job_files.draw_job = ibrun.compare.comparison.render = lambda *_: {}
ibrun.runner.present.thread_count = lambda: 1
"""


def start(line, before=EAGER + NO_FIGURES, **options):
    """Start the real command, after running the code ``before`` in its process."""
    # The tests may themselves run in the background, where Ctrl-C is ignored.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    code = f"{listen}\n{before}\nfrom ibrun.cli.main import main\nmain()"
    command = [sys.executable, "-c", code, *shlex.split(line)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for(condition, process):
    """Wait until the condition holds, which must happen while the process runs."""
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.002)


def status_after(signal_number):
    return -9 if signal_number == signal.SIGKILL else 130


def assert_same(a, b):
    """Check that two output folders hold the same results and weights, and that the second is finished."""
    xr.testing.assert_equal(ibrun.load(a), ibrun.load(b))
    weights = list(Path(a).glob("*/weights.npy"))
    assert weights
    for path in weights:
        np.testing.assert_array_equal(np.load(path), np.load(Path(b) / path.relative_to(a)))
    assert not list(Path(b).glob("*/.partial"))
