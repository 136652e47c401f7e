"""One job: taking it from any state of its folder to finished results."""

import hashlib
import json
import shutil
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError, explain
from ibrun.options.building import SOURCE, Settings
from ibrun.options.settings import setting
from ibrun.plotting.settings import FigureSettings
from ibrun.results.files import locked
from ibrun.results.index import Coordinates
from ibrun.results.stored import RESULTS, WEIGHTS, write_results
from ibrun.runner.checkpoint import Progress
from ibrun.runner.source_code import MEASURING, PRESENTING, code_checksum
from ibrun.runner.task import Task, build_task
from ibrun.version import VERSION

SCRATCH = ".partial"
ERROR = "error.txt"


@dataclass(frozen=True)
class Job:
    """Plain data, which a launcher can send to another machine."""

    settings: Settings
    folder: Path
    identity: str
    data_checksum: str
    source: Path | None = None  # a finished job whose weights are measured, in place of training

    def __getstate__(self) -> dict[str, Any]:
        """Leave the built task out of a pickle. It may hold a user's objects, which the receiver cannot yet import."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def task(self) -> Task:
        """The settings as objects."""
        return build_task(self.settings)

    @property
    def scratch(self) -> Path:
        """The folder of work in progress. While it exists, the job is due."""
        return self.folder / SCRATCH

    @property
    def finished(self) -> bool:
        """Whether the job has results, and no newer ones are on their way."""
        return (self.folder / RESULTS).exists() and not self.scratch.exists()

    def mark_due(self) -> None:
        """Have the job run. Results that it already has stay until the new ones are whole."""
        self.scratch.mkdir(parents=True, exist_ok=True)
        (self.folder / ERROR).unlink(missing_ok=True)


def run_job(job: Job, progress: Progress) -> None:
    """Finish the job, unless another process has done so by the time its folder is free."""
    with locked(job.folder, wait=True):
        _publish(job)
        if job.finished:
            return

        data = job.task.load_data()
        if data.checksum != job.data_checksum:
            raise UserError("The data changed after the command started. Run the command again.")

        results = job.task.run(job, data, progress)
        write_results(job.scratch, results, job.settings, job.task.captions(), data.checksum)
        _publish(job)


def attempt(job: Job, progress: Progress) -> str | None:
    """Run the job, and return the cause if it fails. Cause and traceback are also left in its folder."""
    try:
        run_job(job, progress)
    except Exception as error:
        cause = " ".join(explain(error).split())
        with suppress(OSError):  # the disk may be full
            (job.folder / ERROR).write_text(f"{cause}\n\n{traceback.format_exc()}", "utf-8")
        return cause
    return None


def _publish(job: Job) -> None:
    """Move finished results from the scratch folder into place. A kill here is mended by calling this again."""
    if not (job.scratch / RESULTS).exists():
        return

    # Checkpoints go first, so that none can outlive the results that mark them as spent.
    for path in sorted(job.scratch.rglob("*")):
        if path.is_file() and path not in (job.scratch / RESULTS, job.scratch / WEIGHTS):
            path.unlink()

    for name in (WEIGHTS, RESULTS):
        if (job.scratch / name).exists():
            (job.scratch / name).replace(job.folder / name)
    shutil.rmtree(job.scratch, ignore_errors=True)


# What a command asks for, as the command line hands it down.


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
    """The keys that belong to the whole command. They change no result."""

    output: str | None = setting(None, "a folder; null names one under outputs/ after the command")
    fresh: bool = setting(False, "compute finished jobs again")
    animate: bool = setting(False, "also draw each job's information plane as a GIF")
    figure: FigureSettings = field(default_factory=FigureSettings)


@dataclass(frozen=True)
class Point:
    """One combination of the swept keys. Points that differ only in their study's settings share a job."""

    coordinates: Coordinates
    settings: Settings  # the job's
    study: Settings | None = None
    source: Path | None = None  # a finished job whose weights are to be measured, in place of training


@dataclass(frozen=True)
class Experiment:
    """A named sweep."""

    name: str
    points: list[Point]


@dataclass(frozen=True)
class Plan:
    """Everything that one command is to do."""

    command: str  # as typed
    output: Path
    experiments: list[Experiment]
    settings: CommandSettings
    report: bool = False


# What makes two jobs, or two trainings, the same.
#
# A training is identified by the settings that decide its weights. A job is a training and a way of measuring it. How
# results are presented, as by a study or a figure's title, is part of neither. Each also includes the source of the
# ibrun code that computes it, so results are not reused after an edit to that code.

_DIGITS = 12


def job_identity(task: Task, settings: Settings, data: Dataset, measured_weights: str | None = None) -> str:
    """Identify a job. ``measured_weights`` is the checksum of another command's weights, if it measures those."""
    code = code_checksum(without=PRESENTING)
    return _digest(settings, data, code, task.dataset.caption(), data.classes, measured_weights)


def training_identity(task: Task, settings: Settings, data: Dataset) -> str | None:
    """Identify the training whose weights a job stores, or return None if no other job could use them."""
    training = task.training_settings(settings)
    return None if training is None else _digest(training, data, code_checksum(without=PRESENTING + MEASURING))


def _digest(settings: Settings, data: Dataset, *more: object) -> str:
    """Hash settings, data and ibrun's version. The data counts by its content, wherever its file lies."""
    dataset = [data.checksum, settings["dataset"].get(SOURCE)]
    text = json.dumps([settings | {"dataset": dataset}, VERSION, more], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:_DIGITS]
