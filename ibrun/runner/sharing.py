"""Running jobs side by side on this machine, where each alone would leave most of the cores idle."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from joblib import Parallel, delayed, parallel_config

from ibrun.options.building import SOURCE
from ibrun.options.settings import flatten
from ibrun.runner.job import Job
from ibrun.runner.launching import Group, Launcher
from ibrun.runner.resources import free_memory
from ibrun.runner.task import Needs
from ibrun.threads import thread_count

WORTHWHILE_SECONDS = 10  # that sharing must save, since a worker takes a few to start


def share_cores(jobs: list[Job], needs: list[Needs]) -> list[Group]:
    """Group the jobs that use equally few cores, each group with its workers. All others come last, with none."""
    by_cores: dict[int, list[tuple[Job, Needs]]] = defaultdict(list)
    for job, need in zip(jobs, needs, strict=True):
        if need.cores is not None and _may_move(job):
            by_cores[need.cores].append((job, need))

    groups = []
    for cores, members in by_cores.items():
        workers = _worthwhile_workers(cores, [need for _, need in members])
        if workers > 1:
            longest_first = sorted(members, key=lambda member: -member[1].seconds)
            launcher = Launcher(partial(_launch, workers), at_once=None, local_jobs=workers)
            groups.append(Group([job for job, _ in longest_first], launcher))

    shared = {job.folder for group in groups for job in group.jobs}
    others = [job for job in jobs if job.folder not in shared]
    return [*groups, Group(others, launcher=None)]


def _may_move(job: Job) -> bool:
    """Say whether a job can go first, to another process. A user's own code stays in the one that imported it."""
    has_own_code = any(key.endswith(SOURCE) for key in flatten(job.settings))
    return job.source is None and not has_own_code


def _worthwhile_workers(cores: int, needs: list[Needs]) -> int:
    """Count the jobs of so many cores that fit side by side, or return 1 if that would save little time."""
    memory = max(need.memory for need in needs)
    workers = min(len(needs), thread_count() // cores, int(free_memory().free // memory))
    if workers < 2:
        return 1

    in_turn = sum(need.seconds for need in needs)
    side_by_side = max(in_turn / workers, *(need.seconds for need in needs))
    return workers if in_turn - side_by_side >= WORTHWHILE_SECONDS else 1


def _launch(workers: int, calls: Sequence[Callable[[], object]]) -> None:
    """Make the calls in so many processes, each with its share of the cores."""
    with parallel_config("loky", inner_max_num_threads=thread_count() // workers):
        Parallel(workers, batch_size=1)(delayed(call)() for call in calls)
