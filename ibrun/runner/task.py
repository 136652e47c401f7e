"""A task: what a job computes, and how its results are shown."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.datasets.source import DataSource
from ibrun.options.building import Settings, build, complete
from ibrun.options.option import Option
from ibrun.options.settings import setting

if TYPE_CHECKING:  # settings are checked before these are needed, and they are slow to import
    import pandas as pd
    import xarray as xr

    from ibrun.plotting.rendering import Drawing
    from ibrun.runner.checkpoint import Progress
    from ibrun.runner.job import Job

Summary = dict[str, Any]

BASE_MEMORY = 4e8  # bytes that Python and the libraries take before a job starts


@dataclass(frozen=True)
class Needs:
    """A job's estimated peak memory and disk space in bytes, and what the user should hear before it starts."""

    memory: float
    disk: float
    notes: list[str] = field(default_factory=list)
    cores: int | None = None  # that it keeps busy, if it may run beside other jobs
    seconds: float = 0.0  # that it then takes, roughly


@dataclass(frozen=True)
class Presentation:
    """How a task's stored results are shown. None of these functions imports torch or Numba."""

    summarise: Callable[[xr.Dataset], Summary]  # the content of summary.json; a "failure" in it fails the job
    describe: Callable[[Summary], str]  # the same for the terminal
    sweep_row: Callable[[Summary], dict[str, Any]]  # the job's line in a sweep's table
    table: Callable[[xr.Dataset], pd.DataFrame]  # results.csv
    draw: Callable[[xr.Dataset], dict[str, Drawing]]  # the figures, by the stems of their files
    main_figure: str  # the stem of a figure that every job of the task has
    animate: Callable[[xr.Dataset], bytes] | None = None  # that figure as a GIF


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

    @abstractmethod
    def run(self, job: Job, data: Dataset, progress: Progress) -> xr.Dataset:
        """Compute the results, going on from whatever a killed run left in ``job.scratch``."""

    @staticmethod
    @abstractmethod
    def presentation() -> Presentation:
        """Return the functions that show this task's results."""

    def training_settings(self, settings: Settings) -> Settings | None:
        """Pick the settings that decide the stored weights, or return None if other jobs cannot use them."""
        return None

    def idle_keys(self) -> set[str]:
        """List the keys that the task takes, but that have no effect under its other settings."""
        return set()

    def captions(self) -> dict[str, str]:
        """Collect what each option says of itself, by group."""
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        return {group: value.caption() for group, value in values.items() if isinstance(value, Option)}


def complete_task(keys: dict[str, Any]) -> Settings:
    """Check a whole tree of keys, and return the settings of its task. These name it as ``"task": "plane"``."""
    task = keys["task"]
    choice = task if isinstance(task, dict) else {"name": task}
    settings = complete(Task, keys | choice, "")
    return {"task": settings.pop("name")} | settings


def build_task(settings: Settings) -> Task:
    """Make the task that completed settings describe."""
    return build(Task, settings | {"name": settings["task"]}, "")
