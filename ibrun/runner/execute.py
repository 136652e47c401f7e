"""Carrying out a plan: give each job its folder, check all jobs, run those that are due, and present the results."""

import sys
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from ibrun.compare.comparison import comparison_names
from ibrun.datasets.source import DataSource
from ibrun.datasets.text import data_name
from ibrun.errors import UserError, explain
from ibrun.options.building import TARGET, build
from ibrun.plotting.settings import drawing_with
from ibrun.progress import with_progress
from ibrun.results.files import locked, slug
from ibrun.results.index import Entry, Index, OutputFolder, Sweep, label
from ibrun.results.stored import RESULTS, WEIGHTS, read_results
from ibrun.runner.job import MEASURING, PRESENTING, SCRATCH, Failures, Job, Plan, code_checksum, identity
from ibrun.runner.job_files import Ledger, fingerprint
from ibrun.runner.launching import Launcher, run_jobs, share_cores
from ibrun.runner.present import present_folder
from ibrun.runner.resources import check_memory, check_resources
from ibrun.runner.task import Needs, build_task
from ibrun.studies import products
from ibrun.studies.report import REPORT_FILES
from ibrun.studies.study import Study
from ibrun.training.devices import resolve_device


def execute(plan: Plan, launcher: Launcher | None) -> Failures:
    """Do all that the plan asks for, and return what failed."""
    if (plan.output / RESULTS).exists():
        raise UserError(f"{plan.output} is a job's own folder. Choose another output, such as the folder above it.")

    # Find each job's folder, and the jobs that have no results yet.
    output = OutputFolder(plan.output)
    plan, index = _place_jobs(plan, output.index)
    jobs = {job.folder: job for sweep in plan.experiments.values() for job in sweep}
    due = _due_jobs(plan, index, jobs)
    studies = {
        name: build(Study, first.study, "study") for name, (first, *_) in plan.experiments.items() if first.study
    }

    # Nothing is written until every check has passed.
    with drawing_with(plan.settings.figure):
        _check_files(output, index, studies, jobs.values())
    for name in studies:
        for job in plan.experiments[name]:
            task = build_task(job.settings)
            check_memory(build(Study, job.study or {}, "study").check(task, task.load_data()))
    needs = _check_jobs(due, plan.output, launcher, is_sweep=len(jobs) > 1)

    with locked(plan.output):
        output = OutputFolder(plan.output)  # another command may have finished meanwhile
        output.begin(index)
        for job in due:
            job.mark_due()
        if len(due) < len(jobs):
            print(f"Reusing {len(jobs) - len(due)} of {len(jobs)} jobs; fresh=true would run them again.", flush=True)

        failed = run_jobs([(due, launcher)] if launcher else share_cores(due, needs))
        failures = {folder.relative_to(plan.output.absolute()).as_posix(): cause for folder, cause in failed.items()}
        failures |= _tabulate(output, plan)
        return present_folder(output, studies, failures, plan.settings, again=False)


def _place_jobs(plan: Plan, earlier: Index) -> tuple[Plan, Index]:
    """Return the plan with a folder for each job, and its index. The jobs of the ``earlier`` index keep their folders.

    A training is identified by the settings that decide its weights, and a job by a training and a way of measuring
    it. Each identity includes the data and the ibrun code that computes it. Neither includes a study or a figure key.
    """
    index = Index(plan.command, [], plan.report, jobs=dict(earlier.jobs), trainings=deepcopy(earlier.trainings))
    placed: dict[str, list[Job]] = {}
    for experiment, jobs in plan.experiments.items():
        entries = []
        for job in with_progress(jobs, "laying out"):
            task = build_task(job.settings)
            data = task.load_data()
            weights = _weights_identity(job.source) if job.source else None
            code = code_checksum(without=PRESENTING)
            digest = identity(job.settings, data, code, task.dataset.caption(), data.classes, weights)
            name = index.jobs.setdefault(digest, f"{_folder_name(plan, experiment, job)}-{digest}")
            entries.append(Entry(name, job.coordinates))
            folder = plan.output.absolute() / name
            placed.setdefault(experiment, []).append(replace(job, folder=folder, data_checksum=data.checksum))

            training = task.training_settings(job.settings)
            if training and job.source is None:
                digest = identity(training, data, code_checksum(without=PRESENTING + MEASURING))
                if name not in index.trainings.setdefault(digest, []):
                    index.trainings[digest].append(name)
        index.sweeps.append(Sweep(experiment, jobs[0].study, entries))
    return replace(plan, experiments=placed), index


def _weights_identity(source: Path) -> str:
    """Identify the weights of a finished job by their checksum, or in format 1 by the name of their folder."""
    attributes = read_results(source).attrs
    return attributes.get("weights_checksum", (source / attributes["weights_folder"]).resolve().name)


def _folder_name(plan: Plan, experiment: str, job: Job) -> str:
    """Name a job's folder after its swept values, or else after its data file or its experiment."""
    swept = label({key: value for key, value in job.coordinates.items() if not key.startswith(("study.", "theory."))})
    if len(plan.experiments) > 1:
        return "jobs/" + slug(",".join(filter(None, [experiment, swept])))
    dataset = job.settings["dataset"]
    name = data_name(dataset["path"]) if dataset.get("name") == "file" else experiment
    return slug(swept or name) or "job"


def _due_jobs(plan: Plan, index: Index, jobs: dict[Path, Job]) -> list[Job]:
    """List the jobs that must run. Of the jobs that share a training, one trains and the others measure its weights."""
    due = {folder: job for folder, job in jobs.items() if plan.settings.fresh or not job.finished}
    for names in index.trainings.values():
        folders = [plan.output.absolute() / name for name in names]
        with_weights = [folder for folder in folders if (folder / WEIGHTS).exists()]
        finished = [folder for folder in with_weights if Job({}, folder).finished and not plan.settings.fresh]
        started = [folder for folder in folders if (folder / SCRATCH / WEIGHTS).exists()]

        # The best job to train is one that has started to, and next one whose weights other results refer to.
        trainers = finished + [folder for folder in (*started, *with_weights, *folders) if folder in due]
        for folder in folders:
            if folder in due and folder != trainers[0]:
                due[folder] = replace(due[folder], source=trainers[0])
    return list(due.values())


def _check_files(output: OutputFolder, index: Index, studies: dict[str, Study], jobs: Iterable[Job]) -> None:
    """Refuse a command that would replace a file that is not ibrun's, or move the data that it reads."""
    names = list(REPORT_FILES) if index.report else []
    for sweep in index.sweeps:
        names += comparison_names(index, sweep)
        if sweep.experiment in studies:
            names += products.file_names(studies[sweep.experiment], sweep)
    output.check_free(names)

    own = {(output.path / name).resolve() for name in output.index.files if output.owns(name)}
    for job in jobs:
        for file in build(DataSource, job.settings["dataset"], "dataset").files():
            if file.resolve() in own:
                raise UserError(f"The data {file} is an earlier command's result, and would be moved. Copy it first.")


def _check_jobs(due: list[Job], output: Path, launcher: Launcher | None, *, is_sweep: bool) -> list[Needs]:
    """Refuse jobs that could not run, print their notes, and return what each needs."""
    local_jobs = launcher.local_jobs if launcher else 1
    if local_jobs and any(job.settings["device"] == "cuda" for job in due):
        if launcher and launcher.hides_gpus:
            raise UserError("device=cuda, but this launcher hides the GPU. Add hydra.launcher.gpus_per_node=1.")
        resolve_device("cuda")

    needs = []
    notes = []
    for job in with_progress(due, "checking"):
        try:
            task = build_task(job.settings)
            data = task.load_data()
            need = task.check(job, data)
        except UserError as error:
            if not is_sweep:
                raise
            raise UserError(f"{job.folder.name.rpartition('-')[0]}: {error}") from error
        written = sum(path.stat().st_size for path in job.scratch.glob("*"))  # by a run that was stopped
        needs.append(replace(need, disk=max(0, need.disk - written)))
        notes += [*data.notes, *need.notes]

    check_resources(needs, output, local_jobs)
    for note in dict.fromkeys(notes):
        print(note, file=sys.stderr)
    return needs


def _tabulate(output: OutputFolder, plan: Plan) -> Failures:
    """Write each study's tables, unless they are current. A user's own study, which may read anything, always runs."""
    failures = {}
    ledger = Ledger(output.path)
    for sweep in output.index.sweeps:
        if sweep.study is None:
            continue
        product = f"tables of {sweep.experiment}"
        source = fingerprint([output.path / job.folder / RESULTS for job in sweep.jobs], sweep)
        if ledger.is_current(product, source) and TARGET not in sweep.study:
            continue

        try:
            files = products.tabulate(output.path, sweep, plan.experiments[sweep.experiment])
            output.write(files)
            ledger.record(product, source, files)
        except Exception as error:  # the other studies and the jobs' own files are still worth making
            failures[sweep.experiment] = explain(error)
    return failures
