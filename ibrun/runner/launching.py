"""Running jobs under one progress bar: in this process, in worker processes, or through a launcher."""

import os
import shutil
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import psutil
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from ibrun.errors import UserError, explain
from ibrun.options.building import SOURCE
from ibrun.options.settings import flatten
from ibrun.progress import progress_bar
from ibrun.results.files import locked
from ibrun.results.stored import RESULTS, WEIGHTS, write_results
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import ERROR, Job
from ibrun.runner.resources import free_memory
from ibrun.runner.task import Needs, build_task
from ibrun.threads import thread_count

WORTHWHILE_SECONDS = 10  # Workers take a few seconds to start, so they are used only if they save this many.
_LONGEST_CAUSE = 600  # characters
_WATCH_SECONDS = 0.5  # between two looks at another process

# A launched job's progress lies in this file. Windows cannot delete a file while another process reads it, so it is
# kept out of the scratch folder, which the worker deletes, and is deleted by the process that reads it.
_PROGRESS = ".progress"


class TooManyJobs(UserError):
    """The scheduler took none of several jobs, but might take fewer."""


@dataclass(frozen=True)
class Launcher:
    """A way to run jobs in other processes."""

    launch: Callable[[Sequence[Callable[[], object]]], None]  # runs the calls elsewhere, and waits for them
    at_once: int | None  # the most calls that it may be handed together
    local_jobs: int  # how many run on this machine at a time
    hides_gpus: bool = False  # whether its jobs cannot see this machine's GPUs


Group = tuple[list[Job], Launcher | None]  # jobs with their launcher, or with None to run in this process


def run_jobs(groups: list[Group]) -> dict[Path, str]:
    """Run one group after another, and return the cause of each failure by folder. A failure stops no other job."""
    total = sum(len(jobs) for jobs, _ in groups)
    if not total:
        return {}

    failures: dict[Path, str] = {}
    done = 0
    with progress_bar(total, "running") as bar:
        for jobs, launcher in groups:
            if launcher:
                failures |= _run_elsewhere(jobs, launcher, bar, done)
                done += len(jobs)
                continue

            # The jobs that train come before those that measure their weights.
            for job in sorted(jobs, key=lambda job: job.source is not None):
                if total > 1:
                    bar.set_description_str(f"job {done + 1} of {total}", refresh=False)
                if cause := run_job(job, partial(_show, bar, done)):
                    failures[job.folder] = cause
                done += 1
                _show(bar, done)
    return failures


def run_job(job: Job, progress: Progress) -> str | None:
    """Take a job from any state of its folder to finished results.

    If the job fails, the cause is returned, and is also left in ``error.txt`` with the traceback.
    """
    try:
        with locked(job.folder, wait=True):
            _publish(job)
            if job.finished:  # another process may have finished it meanwhile
                return None

            task = build_task(job.settings)
            data = task.load_data()
            if data.checksum != job.data_checksum:
                raise UserError("The data changed after the command started. Run the command again.")

            results = task.run(job, data, progress)
            write_results(job.scratch, results, job.settings, task.captions(data), data.checksum)
            _publish(job)
    except Exception as error:
        cause = " ".join(explain(error).split())
        with suppress(OSError):  # the disk may be full
            (job.folder / ERROR).write_text(f"{cause}\n\n{traceback.format_exc()}", "utf-8")
        return cause
    return None


def _publish(job: Job) -> None:
    """Move finished results from the scratch folder into place. After a kill, a second call completes the move."""
    if not (job.scratch / RESULTS).exists():
        return

    # Checkpoints are deleted first, so that a later run can never resume from the checkpoint of a finished job.
    for path in sorted(job.scratch.rglob("*")):
        if path.is_file() and path not in (job.scratch / RESULTS, job.scratch / WEIGHTS):
            path.unlink()

    for name in (WEIGHTS, RESULTS):
        if (job.scratch / name).exists():
            (job.scratch / name).replace(job.folder / name)
    shutil.rmtree(job.scratch, ignore_errors=True)


def share_cores(jobs: list[Job], needs: list[Needs]) -> list[Group]:
    """Give worker processes to jobs that would each leave most of the cores idle. All other jobs come last.

    Jobs that use equally many cores form a group, with as many workers as the cores and the memory allow. A job stays
    in this process if it waits for another's weights, or has a user's code, which a worker could not import.
    """
    by_cores: dict[int, list[tuple[Job, Needs]]] = defaultdict(list)
    for job, need in sorted(zip(jobs, needs, strict=True), key=lambda pair: -pair[1].seconds):
        has_own_code = any(key.endswith(SOURCE) for key in flatten(job.settings))
        if need.cores is not None and job.source is None and not has_own_code:
            by_cores[need.cores].append((job, need))

    groups: list[Group] = []
    for cores, members in sorted(by_cores.items()):
        seconds = [need.seconds for _, need in members]
        memory = max(need.memory for _, need in members)
        workers = min(len(members), thread_count() // cores, int(free_memory().free // memory))
        if workers > 1 and sum(seconds) - max(sum(seconds) / workers, *seconds) >= WORTHWHILE_SECONDS:
            launcher = Launcher(partial(_call_in_workers, workers), at_once=None, local_jobs=workers)
            groups.append(([job for job, _ in members], launcher))

    shared = {job.folder for group, _ in groups for job in group}
    return [*groups, ([job for job in jobs if job.folder not in shared], None)]


def _call_in_workers(workers: int, calls: Sequence[Callable[[], object]]) -> None:
    """Make the calls in so many processes, each with its share of the cores."""
    with parallel_config("loky", inner_max_num_threads=thread_count() // workers):
        Parallel(workers, batch_size=1)(delayed(call)() for call in calls)


def _show(bar: tqdm, finished: float, fraction: float = 0) -> None:
    """Move the bar on to so many finished jobs, and a fraction of the next."""
    ahead = finished + min(fraction, 1) - bar.n
    bar.update(max(0, ahead) * (1 - 1e-9))  # rounding must not carry the bar past its end


def _run_elsewhere(jobs: list[Job], launcher: Launcher, bar: tqdm, done: int) -> dict[Path, str]:
    """Hand the jobs to a launcher. A launcher loses all outcomes if a worker dies, so they are read from disk."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_WATCH_SECONDS):
            _show(bar, done + sum(map(_fraction_done, jobs)))

    bar.set_description_str(f"{len(jobs)} jobs")
    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()

    failures: dict[Path, str] = {}
    training = [job for job in jobs if job.source is None]
    measuring = [job for job in jobs if job.source is not None]
    try:
        for wave in (training, measuring):
            failures |= _launch_in_groups(wave, launcher)
    finally:
        over.set()
        watcher.join()
    _show(bar, done + len(jobs))

    for job in jobs:
        with suppress(OSError):
            (job.folder / _PROGRESS).unlink()
        if (job.folder / ERROR).exists():
            failures[job.folder] = (job.folder / ERROR).read_text("utf-8").partition("\n")[0] or "The disk is full."
        elif _pending(job):
            failures.setdefault(job.folder, "It stopped without leaving a cause. Check the free disk space.")
    return failures


def _launch_in_groups(jobs: list[Job], launcher: Launcher) -> dict[Path, str]:
    """Launch the jobs in groups as large as the launcher takes, one group after another."""
    failures: dict[Path, str] = {}
    size = launcher.at_once or len(jobs)
    while jobs:
        group = jobs[:size]
        try:
            failures |= _launch_with_retry(group, launcher)
        except TooManyJobs as refusal:
            size = (len(group) + 1) // 2
            tqdm.write(f"{refusal} Trying {size} at a time.", file=sys.stderr)
        else:
            jobs = jobs[size:]
    return failures


def _launch_with_retry(jobs: list[Job], launcher: Launcher) -> dict[Path, str]:
    """Launch jobs together. If a worker dies, each unfinished job gets a second try on its own."""
    if _launch(jobs, launcher) is None:
        return {}

    tqdm.write("A worker died. Each unfinished job gets a second try, one at a time.", file=sys.stderr)
    failures = {}
    for job in filter(_pending, jobs):
        cause = _launch([job], launcher)
        if cause:
            failures[job.folder] = cause
    return failures


def _launch(jobs: list[Job], launcher: Launcher) -> str | None:
    """Launch jobs together, and return the cause if the launcher loses one. A refusal to start them is raised."""
    command_id = os.getpid() if launcher.local_jobs else None  # jobs on a cluster outlive the command
    try:
        launcher.launch([partial(_run_in_worker, job, command_id) for job in jobs])
    except UserError:
        raise
    except Exception as error:
        return f"The launcher lost it: {' '.join(explain(error).split())[:_LONGEST_CAUSE]}"
    return None


def _pending(job: Job) -> bool:
    """Say whether a job has neither finished nor failed."""
    return job.scratch.exists() and not (job.folder / ERROR).exists()


def _run_in_worker(job: Job, command_id: int | None) -> str | None:
    """Run a job in a worker, and leave its progress in its folder for the command that launched it.

    ``command_id`` is the command's process id, if it runs on the same machine.
    """
    if command_id not in (None, os.getpid()):
        _exit_with(command_id)

    def report(fraction: float) -> None:
        with suppress(OSError):  # a job must not fail for the sake of its progress bar
            (job.folder / _PROGRESS).write_text(f"{min(fraction, 1):.4f}")

    return run_job(job, report)


@cache
def _exit_with(process_id: int) -> None:
    """End this process as soon as another has ended. A command that gets ``kill -9`` cannot stop its workers."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(process_id)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(_WATCH_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _fraction_done(job: Job) -> float:
    """Read what fraction of a launched job is done."""
    if not _pending(job):
        return 1
    try:
        return float((job.folder / _PROGRESS).read_text())
    except OSError, ValueError:  # it has not begun, or is writing just now
        return 0
