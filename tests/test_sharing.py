"""Small jobs side by side on one machine."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import assert_same

from ibrun.runner import launching
from ibrun.runner.job import Job
from ibrun.runner.task import Needs


@pytest.fixture
def grouped(monkeypatch):
    """Group jobs of (cores, seconds) on 16 cores, and give each group as (its jobs' numbers, its workers)."""
    monkeypatch.setattr(launching, "thread_count", lambda: 16)
    monkeypatch.setattr(launching, "free_memory", lambda: SimpleNamespace(free=100))

    def group(loads, memory=1, settings=None, source=None):
        jobs = [Job(settings or {}, Path(str(number)), source=source) for number in range(len(loads))]
        needs = [Needs(memory, 0, cores=cores, seconds=seconds) for cores, seconds in loads]
        return [
            ([int(job.folder.name) for job in jobs], launcher and launcher.local_jobs)
            for jobs, launcher in launching.share_cores(jobs, needs)
        ]

    return group


def test_jobs_of_few_cores_get_workers_with_the_longest_first(grouped):
    loads = [(1, 20), (None, 99), (1, 30), (50, 99), *[(5, 20)] * 4]
    assert grouped(loads) == [([2, 0], 2), ([4, 5, 6, 7], 3), ([1, 3], None)]


def test_workers_are_as_few_as_the_memory_takes(grouped):
    assert grouped([(1, 20)] * 8, memory=30)[0][1] == 3
    assert grouped([(1, 20)] * 2, memory=60) == [([0, 1], None)]


def test_short_jobs_own_code_and_jobs_that_wait_for_weights_stay_in_the_process(grouped):
    here = [([0, 1], None)]
    assert grouped([(1, 3), (1, 300)]) == here
    assert grouped([(1, 300)] * 2, settings={"architecture": {"_source_": "digest"}}) == here
    assert grouped([(1, 300)] * 2, source=Path("trained")) == here


@pytest.mark.slow
def test_shared_jobs_give_the_same_numbers_and_others_measure_their_weights(ibrun_in, monkeypatch):
    line = "epochs=20 repeats=1 seed=0,1 estimator=binning estimator.bins=10,20 figure.formats=[]"
    assert ibrun_in(f"{line} output=serial")[0] == 0

    launched = []
    launch = launching._call_in_workers
    monkeypatch.setattr(
        launching, "_call_in_workers", lambda workers, calls: launch(workers, launched.extend(calls) or calls)
    )
    monkeypatch.setattr(launching, "thread_count", lambda: 2)
    monkeypatch.setattr(launching, "WORTHWHILE_SECONDS", 0)
    assert ibrun_in(f"{line} output=shared")[0] == 0
    assert len(launched) == 2
    assert_same("serial", "shared")

    # Workers also draw, and have to be told the figure's keys.
    monkeypatch.setattr("ibrun.runner.present.thread_count", lambda: 2)
    monkeypatch.setattr("ibrun.runner.present._DRAWINGS_PER_WORKER", 1)
    monkeypatch.setattr("ibrun.runner.present.is_compared", lambda *_: False)
    assert ibrun_in("epochs=1 repeats=1 seed=0,1 figure.formats=svg output=drawn")[0] == 0
    assert len(list(Path("drawn").glob("*/information_plane.svg"))) == 2


def test_a_launched_job_shows_how_far_it_has_come(tmp_path, monkeypatch):
    job = Job({}, tmp_path)
    job.mark_due()
    assert launching._fraction_done(job) == 0

    monkeypatch.setattr(launching, "run_job", lambda _, progress: progress(0.25))
    launching._run_in_worker(job, None)
    assert launching._fraction_done(job) == 0.25
    assert not list(job.scratch.iterdir())  # Windows could not delete a file there while the command reads it
