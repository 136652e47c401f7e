import gc
import shlex

import pytest
from hypothesis import settings

from ibrun.cli.main import run

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")

# With torch, Numba and Matplotlib loaded, frequent collections of garbage are slow.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture
def ibrun_in(tmp_path, monkeypatch, capsys):
    """Run a command line in a scratch folder, in this process: (exit status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        capsys.readouterr()
        status = run(shlex.split(line))
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small run's time, so tests of other things leave it out."""
    monkeypatch.setattr("ibrun.runner.job_files.draw_job", lambda *_: {})
    monkeypatch.setattr("ibrun.compare.comparison.render", lambda *_: {})
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 1)
