"""Carrying out a plan: check every job, run those that are due, then make the tables and figures."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from ibrun.compare.sweep import comparison_names
from ibrun.datasets.wording import data_name
from ibrun.errors import UserError, explain
from ibrun.options.building import TARGET, build
from ibrun.plotting.settings import drawing_with
from ibrun.progress import with_progress
from ibrun.results.files import locked
from ibrun.results.index import Entry, Index, OutputFolder, Sweep, label, slug
from ibrun.results.stored import RESULTS, WEIGHTS, read_results
from ibrun.runner.job import SCRATCH, Experiment, Job, Plan, Point, job_identity, training_identity
from ibrun.runner.launching import Group, Launcher, run_jobs
from ibrun.runner.ledger import Ledger, fingerprint
from ibrun.runner.present import Failures, present_folder
from ibrun.runner.resources import check_memory, check_resources
from ibrun.runner.sharing import share_cores
from ibrun.runner.task import Needs, Task, build_task
from ibrun.studies import products
from ibrun.studies.report import REPORT_FILES
from ibrun.studies.study import Study
from ibrun.training.devices import resolve_device

# Giving each distinct job of a plan its folder, and deciding which jobs train and which measure another's weights.


@dataclass(frozen=True)
class Layout:
    """A plan's jobs on disk."""

    index: Index
    jobs: dict[str, Job]  # by their folder within the output
    due: list[Job]  # those that have to run


def lay_out(plan: Plan, earlier: Index) -> Layout:
    """Place the plan's jobs. ``earlier`` is the output folder's present index, whose jobs are found again."""
    output = plan.output.absolute()
    folders = dict(earlier.jobs)
    trainings = {training: list(names) for training, names in earlier.trainings.items()}
    jobs: dict[str, Job] = {}
    sweeps = []

    for experiment in plan.experiments:
        entries = []
        for point in with_progress(experiment.points, "laying out"):
            task = build_task(point.settings)
            data = task.load_data()
            identity = job_identity(task, point.settings, data, _weights_identity(point.source))
            name = folders.setdefault(identity, _folder_name(plan, experiment, point, identity))
            jobs.setdefault(name, Job(point.settings, output / name, identity, data.checksum, point.source))
            entries.append(Entry(name, point.coordinates))

            training = training_identity(task, point.settings, data)
            if training and point.source is None and name not in trainings.setdefault(training, []):
                trainings[training].append(name)
        sweeps.append(Sweep(experiment.name, experiment.points[0].study, entries))

    due = {name: job for name, job in jobs.items() if plan.settings.fresh or not job.finished}
    for names in trainings.values():
        trainer = _trainer(output, names, due, plan.settings.fresh)
        for name in names:
            if name in due and name != trainer:
                due[name] = replace(due[name], source=output / trainer)

    index = Index(plan.command, sweeps, plan.report, jobs=folders, trainings=trainings)
    return Layout(index, jobs, list(due.values()))


def _trainer(output: Path, names: list[str], due: dict[str, Job], fresh: bool) -> str:
    """Among the jobs of one training, choose the one whose weights the others measure."""
    with_weights = [name for name in names if (output / name / WEIGHTS).exists()]
    finished = [name for name in with_weights if (output / name / RESULTS).exists()]
    finished = [name for name in finished if not (output / name / SCRATCH).exists()]
    if finished and not fresh:
        return finished[0]

    # One of the due jobs must train: best the one that has started to, or whose weights other results refer to.
    started = [name for name in names if (output / name / SCRATCH / WEIGHTS).exists()]
    return next((name for name in (*started, *with_weights, *names) if name in due), names[0])


def _weights_identity(source: Path | None) -> str | None:
    """Identify the weights of a finished job. In format 1, which has no checksum, its folder's name does."""
    if source is None:
        return None
    attributes = read_results(source).attrs
    return attributes.get("weights_checksum", (source / attributes["weights_folder"]).resolve().name)


def _folder_name(plan: Plan, experiment: Experiment, point: Point, identity: str) -> str:
    """Name a job's folder after its swept values, or else its data file or experiment, and after its identity."""
    own = {key: value for key, value in point.coordinates.items() if not key.startswith(("study.", "theory."))}
    if len(plan.experiments) == 1:
        dataset = point.settings["dataset"]
        name = data_name(dataset["path"]) if dataset.get("name") == "file" else experiment.name
        return f"{slug(label(own) or name) or 'job'}-{identity}"
    words = ",".join(filter(None, [experiment.name, label(own)]))
    return f"jobs/{slug(words)}-{identity}"


Members = list[tuple[Entry, Study, Task]]  # the points of one experiment that has a study


def execute(plan: Plan, launcher: Launcher | None) -> Failures:
    """Do all that the plan asks for, and return what failed."""
    if (plan.output / RESULTS).exists():
        raise UserError(f"{plan.output} is a job's own folder. Choose another output, such as the folder above it.")

    # Nothing is written until every check has passed.
    output = OutputFolder(plan.output)
    layout = lay_out(plan, output.index)
    studies = _studies(plan, layout)
    with drawing_with(plan.settings.figure):
        _check_files(output, layout, studies)
    _check_studies(studies)
    needs = _check_jobs(plan, layout, launcher)
    for note in dict.fromkeys(note for need in needs for note in need.notes):
        print(note, file=sys.stderr)
    groups = [Group(layout.due, launcher)] if launcher else share_cores(layout.due, needs)

    with locked(plan.output):
        output = OutputFolder(plan.output)  # another command may have finished meanwhile
        output.begin(layout.index)
        failures = _run_due_jobs(plan, layout, groups)
        failures |= _tabulate(output, studies)
        drawn = {name: members[0][1] for name, members in studies.items()}
        return present_folder(output, drawn, failures, plan.settings, again=False)


def _studies(plan: Plan, layout: Layout) -> dict[str, Members]:
    """Build the study of each point, by experiment."""
    studies: dict[str, Members] = {}
    for experiment, sweep in zip(plan.experiments, layout.index.sweeps, strict=True):
        for point, entry in zip(experiment.points, sweep.jobs, strict=True):
            if point.study is not None:
                member = (entry, build(Study, point.study, "study"), layout.jobs[entry.folder].task)
                studies.setdefault(experiment.name, []).append(member)
    return studies


def _check_files(output: OutputFolder, layout: Layout, studies: dict[str, Members]) -> None:
    """Refuse a command that would replace a file that is not ibrun's, or move the data that it reads."""
    index = layout.index
    names = list(REPORT_FILES) if index.report else []
    for sweep in index.sweeps:
        names += comparison_names(index, sweep)
        if sweep.experiment in studies:
            names += products.file_names(studies[sweep.experiment][0][1], sweep)
    output.check_free(names)

    own = {(output.path / name).resolve() for name in output.index.files if output.owns(name)}
    for job in layout.jobs.values():
        for file in job.task.dataset.files():
            if file.resolve() in own:
                raise UserError(f"The data {file} is an earlier command's result, and would be moved. Copy it first.")


def _check_studies(studies: dict[str, Members]) -> None:
    """Refuse a study that could not be made of its jobs."""
    for members in studies.values():
        for _, study, task in members:
            check_memory(study.check(task, task.load_data()))


def _check_jobs(plan: Plan, layout: Layout, launcher: Launcher | None) -> list[Needs]:
    """Refuse jobs that could not run, and return what each due job needs."""
    local_jobs = launcher.local_jobs if launcher else 1
    if local_jobs and any(job.task.device == "cuda" for job in layout.due):
        if launcher and launcher.hides_gpus:
            raise UserError("device=cuda, but this launcher hides the GPU. Add hydra.launcher.gpus_per_node=1.")
        resolve_device("cuda")

    needs = []
    for job in with_progress(layout.due, "checking"):
        try:
            needs.append(_needs(job))
        except UserError as error:
            if len(layout.jobs) == 1:
                raise
            raise UserError(f"{job.folder.name.rpartition('-')[0]}: {error}") from error
    check_resources(needs, plan.output, local_jobs)
    return needs


def _needs(job: Job) -> Needs:
    """Check one job. What a killed run has already written need not be found again on the disk."""
    data = job.task.load_data()
    needs = job.task.check(job, data)
    written = sum(path.stat().st_size for path in job.scratch.glob("*"))
    return replace(needs, disk=max(0, needs.disk - written), notes=[*data.notes, *needs.notes])


def _run_due_jobs(plan: Plan, layout: Layout, groups: list[Group]) -> Failures:
    """Run the jobs that have no results yet, and return the causes of those that fail."""
    for job in layout.due:
        job.mark_due()
    reused = len(layout.jobs) - len(layout.due)
    if reused:
        print(f"Reusing {reused} of {len(layout.jobs)} jobs; fresh=true would run them again.", flush=True)

    failed = run_jobs(groups)
    return {folder.relative_to(plan.output.absolute()).as_posix(): cause for folder, cause in failed.items()}


def _tabulate(output: OutputFolder, studies: dict[str, Members]) -> Failures:
    """Write each study's tables, unless they are current. A user's own study, which may read anything, always runs."""
    failures = {}
    ledger = Ledger(output.path)
    for sweep in output.index.sweeps:
        if sweep.experiment not in studies:
            continue
        product = f"tables of {sweep.experiment}"
        source = fingerprint([output.path / job.folder / RESULTS for job in sweep.jobs], sweep)
        if ledger.is_current(product, source) and TARGET not in (sweep.study or {}):
            continue

        try:
            files = products.tabulate(output.path, sweep, studies[sweep.experiment])
            output.write(files)
            ledger.record(product, source, files)
        except Exception as error:  # the other studies and the jobs' own files are still worth making
            failures[sweep.experiment] = explain(error)
    return failures
