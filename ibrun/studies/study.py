"""The base class of studies."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ibrun.datasets.dataset import Dataset
from ibrun.errors import UserError
from ibrun.estimators.estimator import Estimator
from ibrun.options.building import complete
from ibrun.options.option import Option
from ibrun.options.user_code import blaming
from ibrun.plane.task import Plane, Setup
from ibrun.runner.task import Task
from ibrun.studies.common.claims import Claim

if TYPE_CHECKING:  # Every command imports this file, and these modules are slow to import.
    import pandas as pd
    from matplotlib.figure import Figure

    from ibrun.results.files import Files
    from ibrun.results.run import Run
    from ibrun.studies.common.tables import Tables


@dataclass(frozen=True, kw_only=True)
class Study(Option):
    """Tables and a figure that are made of an experiment's finished runs. Its fields are its keys, as in study.bins.

    A subclass needs only ``tabulate`` and ``draw``. An experiment names it as ``study: {_target_: MODULE.CLASS}``.

    Example:
        ::

            class Accuracy(Study):
                def tabulate(self, run):
                    return run.results.test_accuracy.mean("network").to_dataframe().reset_index()

                def draw(self, tables):
                    figure = Figure()
                    axes = figure.subplots()
                    for label, rows in tables.main.groupby("run"):
                        axes.plot(rows.epoch, rows.test_accuracy, label=label)
                    return figure
    """

    group: ClassVar[str] = "study"

    title: ClassVar[str] = ""  # The title heads the section in the report.
    note: ClassVar[str] = ""  # The report shows the note above the figure.
    shows_gradients: ClassVar[bool] = False  # If true, the caption says how the gradients were measured.
    further_tables: ClassVar[tuple[str, ...]] = ()  # Before training, ibrun checks that their file names are free.
    draws_jobs: ClassVar[bool] = True  # If true, each job also gets its own figures.
    claims: ClassVar[tuple[Claim, ...]] = ()  # The report gives a verdict on each claim.

    def __init_subclass__(cls) -> None:
        """Name a shipped study after its file, unless the class has a name of its own."""
        package, _, module = cls.__module__.rpartition(".")
        if package == "ibrun.studies" and cls.__module__ != __name__ and "name" not in vars(cls):
            cls.name = module

    @abstractmethod
    def tabulate(self, run: Run) -> pd.DataFrame | dict[str, pd.DataFrame]:
        """Return one run's table, or several by name, of which one is "main".

        The runs' tables are joined end to end, with each run's label in the column ``run``. They are stored as
        ``EXPERIMENT.csv`` and ``EXPERIMENT_NAME.csv``. One named "summary" is also shown in the terminal.
        """

    @abstractmethod
    def draw(self, tables: Tables) -> Figure:
        """Draw the stored tables, which are ``tables.main`` and ``tables[NAME]``. ibrun adds the caption."""

    def compare(self, runs: list[Run], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        """Return the joined tables, with any more that need all runs at once, such as a fit through them."""
        return tables

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Return a job's nested keys, changed as the study needs them. This runs before they are checked."""
        return keys

    def check_job(self, task: Plane, setup: Setup) -> None:
        """Raise a UserError if the study cannot be made of this job. This runs before any training."""

    def memory(self, task: Plane, setup: Setup) -> float:
        """Estimate the bytes that tabulating this job takes."""
        return 0.0

    def check(self, task: Task, data: Dataset) -> float:
        """Raise a UserError if the study cannot be made of this job, and return the bytes that tabulating takes."""
        subject = self.name or type(self).__name__
        if not isinstance(task, Plane):
            raise UserError(
                f"The study {subject} needs the information plane, which task={task.name} does not measure. "
                "Use task=plane, or an experiment without a study."
            )

        setup = task.set_up(data)
        with blaming(f"Checking the study {subject}"):
            self.check_job(task, setup)
            return float(self.memory(task, setup))

    def figure_names(self, stem: str, jobs: int) -> list[str]:
        """List the files that ``render`` may make of so many jobs."""
        from ibrun.plotting.rendering import figure_files

        return figure_files(stem)

    def figure_caption(self, runs: list[Run]) -> str:
        """Say under the figure how its numbers were made."""
        from ibrun.plane.captions import gradient_caption, plane_caption

        caption = gradient_caption if self.shows_gradients else plane_caption
        return caption([run.results for run in runs])

    def render(self, tables: Tables, runs: list[Run], stem: str) -> Files:
        """Return the contents of the figure's files, by name."""
        from matplotlib.figure import Figure

        from ibrun.plotting.rendering import Drawing, render

        figure = self.draw(tables)
        if not isinstance(figure, Figure):
            raise UserError(f"{type(self).__name__}.draw returned {type(figure).__name__}. Return a matplotlib Figure.")
        return render(Drawing(figure, self.figure_caption(runs)), stem)


@dataclass(frozen=True, kw_only=True)
class CountedStudy(Study):
    """A study whose theory needs a discrete T. It uses binning on any data, unless another estimator is named."""

    def adjust(self, keys: dict[str, Any]) -> dict[str, Any]:
        """Turn ``estimator=auto`` into binning."""
        if complete(Estimator, keys["estimator"], "estimator").get("name") == "auto":
            return keys | {"estimator": {"name": "binning"}}
        return keys
