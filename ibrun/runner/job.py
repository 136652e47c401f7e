"""A job, the plan of a command's jobs, and the hashes that decide whether a stored job can be reused."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ibrun.datasets.dataset import Dataset
from ibrun.options.building import SOURCE, Settings
from ibrun.options.settings import setting
from ibrun.plotting.settings import FigureSettings
from ibrun.results.index import Coordinates
from ibrun.results.stored import RESULTS
from ibrun.version import VERSION

SCRATCH = ".partial"
ERROR = "error.txt"
PACKAGE = Path(__file__).parents[1]

# An edit to these files and folders changes no stored result. Any other edit is assumed to change the results.
PRESENTING = (
    "cli",
    "compare",
    "plot.py",
    "plotting",
    "recording",
    "studies",
    "results/load.py",
    "runner/execute.py",
    "runner/job_files.py",
    "runner/present.py",
    "runner/resources.py",
    "plane/analysis.py",
    "plane/captions.py",
    "plane/checks.py",
    "plane/figures",
    "plane/paths.py",
    "plane/presentation.py",
    "plane/summary.py",
    "bounds/figures.py",
    "bounds/presentation.py",
    "certificate/presentation.py",
    "coding/presentation.py",
)
# An edit to these files and folders changes what is measured, but no trained weights.
MEASURING = ("estimators", "theory", "plane/meter.py", "plane/phases.py", "bounds", "certificate", "coding")

Failures = dict[str, str]  # the cause of each failure, by a job's relative folder or an experiment's name


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
    """The keys that belong to the whole command. They change no result."""

    output: str | None = setting(None, "a folder; null names one under outputs/ after the command")
    fresh: bool = setting(False, "compute finished jobs again")
    animate: bool = setting(False, "also draw each job's information plane as a GIF")
    figure: FigureSettings = field(default_factory=FigureSettings)


@dataclass(frozen=True)
class Job:
    """One combination of a command's keys, as plain data that a launcher can send to another machine.

    Planning fills in the settings and the coordinates, and ``execute`` adds the folder and the data's checksum. Jobs
    that differ only in their study's settings get the same folder, and run once.
    """

    settings: Settings  # the task's keys, which the results store as ``config``
    folder: Path = Path()
    data_checksum: str = ""
    source: Path | None = None  # the folder of a finished job whose weights are measured, in place of training
    coordinates: Coordinates = field(default_factory=dict)
    study: Settings | None = None
    command: Settings = field(default_factory=dict)  # the keys of ``CommandSettings``
    users_keys: dict[str, Path] = field(default_factory=dict)  # the keys that the user's files set, each with its file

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


@dataclass(frozen=True)
class Plan:
    """Everything that one command is to do."""

    command: str  # as typed
    output: Path
    experiments: dict[str, list[Job]]
    settings: CommandSettings
    report: bool = False


def identity(settings: Settings, data: Dataset, *more: object) -> str:
    """Hash settings, data, ibrun's version and any further values. Data counts by its content, and not by its path."""
    dataset = [data.checksum, settings["dataset"].get(SOURCE)]
    text = json.dumps([settings | {"dataset": dataset}, VERSION, more], sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cache
def code_checksum(without: tuple[str, ...] = ()) -> str:
    """Hash ibrun's Python files, apart from the files and folders ``without``.

    In an editable install the code can change while the version number stays the same.
    """
    digest = hashlib.sha256()
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE)
        if not any(name.is_relative_to(left_out) for left_out in without):
            digest.update(path.read_bytes())
    return digest.hexdigest()
