"""What a command asks for, as the command line hands it down."""

from dataclasses import dataclass, field
from pathlib import Path

from ibrun.options.building import Settings
from ibrun.options.settings import setting
from ibrun.plotting.settings import FigureSettings
from ibrun.runner.index import Coordinates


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
