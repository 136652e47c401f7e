"""The base class of tasks. A task is what a job computes, such as an information plane or a certificate.

Each task is a package with three modules. Only the first is imported to check settings, which keeps start-up quick.

``task``
    The subclass of ``Task``, whose fields are the task's keys.
``run``
    ``run(task, job, data, progress)`` computes the results.
``presentation``
    The functions that show stored results, without torch or Numba. ``summarise(results)`` gives ``summary.json``, in
    which a "failure" fails the job. ``describe(summary)`` gives the terminal's text, and ``sweep_row(summary)`` the
    job's row in a comparison. ``table(results)`` gives ``results.csv``, and ``draw(results)`` the figures by the stems
    of their files. An optional ``animations(results)`` gives GIFs by file name.
"""

from abc import abstractmethod
from dataclasses import dataclass, field, fields
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.source import DataSource
from ibrun.options.building import Settings, build, complete, shipped_class
from ibrun.options.option import Option
from ibrun.options.settings import setting
from ibrun.runner.checkpoint import Progress
from ibrun.runner.job import Job

if TYPE_CHECKING:
    import xarray as xr

Summary = dict[str, Any]

BASE_MEMORY = 4e8  # Python and the libraries take this many bytes before a job starts.


@dataclass(frozen=True)
class Needs:
    """A job's estimated peak memory and disk space in bytes, and what the user should hear before it starts."""

    memory: float
    disk: float
    notes: list[str] = field(default_factory=list)
    cores: int | None = None  # the cores that the job keeps busy, if it may run beside other jobs
    seconds: float = 0.0  # the job's estimated time on those cores


@dataclass(frozen=True, kw_only=True)
class Task(Option):
    """The settings of one job, as objects. A task's fields are the groups and keys that it takes."""

    group: ClassVar[str] = "task"

    dataset: DataSource
    seed: int = setting(0, "the seed of everything that is random", between=(0, 10**18))
    device: str = setting("auto", "where to compute", choices=("auto", "cpu", "cuda"))

    def load_data(self) -> Dataset:
        """Return the job's data."""
        return self.dataset.load(self.seed)

    @abstractmethod
    def check(self, job: Job, data: Dataset) -> Needs:
        """Raise a UserError if the settings and the data do not go together. This runs before any job trains."""

    def run(self, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
        """Compute the results, going on from whatever a killed run left in ``job.scratch``."""
        return self.module("run").run(self, job, data, progress)

    @classmethod
    def module(cls, name: str) -> ModuleType:
        """Import another module of the task's package."""
        return import_module(f"{cls.__module__.rpartition('.')[0]}.{name}")

    def training_settings(self, settings: Settings) -> Settings | None:
        """Pick the settings that decide the stored weights, or return None if other jobs cannot use them."""
        return None

    def idle_keys(self) -> set[str]:
        """List the keys that the task takes, but that have no effect under its other settings."""
        return set()

    def captions(self, data: Dataset) -> dict[str, str]:
        """Collect each option's caption, by group. The results store these for their figures."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {group: value.caption() for group, value in values.items() if isinstance(value, Option)}


def presentation_of(task: str) -> ModuleType:
    """Return the module that shows the results of the task with this name."""
    return shipped_class(Task, task).module("presentation")


def complete_task(keys: dict[str, Any]) -> Settings:
    """Check a whole tree of keys, and return the settings of its task. These name it as ``"task": "plane"``."""
    task = keys["task"]
    choice = task if isinstance(task, dict) else {"name": task}
    settings = complete(Task, keys | choice, "")
    return {"task": settings.pop("name")} | settings


def build_task(settings: Settings) -> Task:
    """Make the task that completed settings describe."""
    return build(Task, settings | {"name": settings["task"]}, "")
