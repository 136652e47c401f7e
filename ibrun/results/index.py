"""``ibrun.json``: which jobs make up an output folder, and which of its files ibrun wrote."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ibrun.errors import UserError
from ibrun.options.building import Settings
from ibrun.options.settings import as_typed
from ibrun.results import format_1
from ibrun.results.files import Files, checksum, json_bytes, next_earlier_folder, slug, write_files
from ibrun.results.stored import FORMAT_VERSION, RESULTS, check_format

INDEX = "ibrun.json"

Coordinates = dict[str, Any]  # a job's value of each swept key; None where its options do not take the key


@dataclass(frozen=True)
class Entry:
    """A job's line in the index."""

    folder: str  # relative to the index
    coordinates: Coordinates


@dataclass(frozen=True)
class Sweep:
    """The jobs of one experiment, and the settings of the study that is made of them, if there is one."""

    experiment: str
    study: Settings | None
    jobs: list[Entry]

    @property
    def stem(self) -> str:
        """How the names of the study's files start."""
        return slug(self.experiment)

    def finished(self, folder: Path) -> list[Entry]:
        """List the jobs that have results."""
        return [job for job in self.jobs if (folder / job.folder / RESULTS).exists()]


@dataclass(frozen=True)
class Index:
    """What the last command asked for, and what all commands have left in the folder."""

    command: str
    sweeps: list[Sweep]
    report: bool = False
    files: dict[str, list[str]] = field(default_factory=dict)  # name: the checksums of what ibrun wrote under it
    jobs: dict[str, str] = field(default_factory=dict)  # a job's identity: its folder
    trainings: dict[str, list[str]] = field(default_factory=dict)  # a training's identity: its jobs' folders


def as_coordinate(value: Any) -> Any:
    """Return a swept value as it is stored: with its own type, except that null and lists are text."""
    return value if isinstance(value, int | float | str) else as_typed(value)


def short_names(keys: list[str]) -> list[str]:
    """Leave out each key's group, as in "depth", unless the key would then be unclear."""
    ends = [key.rpartition(".")[2] for key in keys]
    names = []
    for key, end in zip(keys, ends, strict=True):
        unclear = end in ("name", "size", "width", "path", "data") or ends.count(end) > 1
        names.append(key if unclear else end)
    return names


def label(coordinates: Coordinates) -> str:
    """Name a job as in "depth=3, sample=p05"."""
    parts = []
    for name, value in zip(short_names(list(coordinates)), coordinates.values(), strict=True):
        if value is not None:
            parts.append(f"{name}={as_typed(value)}")
    return ", ".join(parts)


def write_index(folder: Path, index: Index) -> None:
    """Store the index in its folder."""
    write_files(folder, {INDEX: json_bytes({"format_version": FORMAT_VERSION, **asdict(index)})})


def read_index(folder: Path) -> Index:
    """Read the index of an output folder. A job's own folder counts as a sweep of that one job."""
    path = folder / INDEX
    if (folder / RESULTS).exists():
        return Index("", [Sweep(folder.name, None, [Entry(".", {})])])
    if not path.exists():
        raise UserError(f"{folder} holds no ibrun results. Give a run's output folder, or a job's folder inside it.")

    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format_version"])
        if stored["format_version"] == 1:
            stored = format_1.migrate_index(folder, stored)
        sweeps = []
        for sweep in stored["sweeps"]:
            sweeps.append(Sweep(sweep["experiment"], sweep["study"], [Entry(**job) for job in sweep["jobs"]]))
        # ibrun records no names with folders in them, so such a file must never be moved.
        files = {name: checksums for name, checksums in stored["files"].items() if Path(name).name == name}
        return Index(stored["command"], sweeps, stored["report"], files, stored["jobs"], stored["trainings"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is damaged or not ibrun's. Move it away and run the command again; finished jobs are reused."
        ) from error


class OutputFolder:
    """The folder of a command, with its index. The caller must hold the folder's lock in order to write.

    ibrun replaces or moves only those files that it wrote itself, and that are unchanged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index = read_index(path) if (path / INDEX).exists() else Index("", [])

    def owns(self, name: str) -> bool:
        """Say whether this file is here just as ibrun wrote it."""
        path = self.path / name
        if name not in self.index.files or path.is_symlink() or not path.is_file():
            return False
        return checksum(path.read_bytes()) in self.index.files[name]

    def check_free(self, names: Iterable[str]) -> None:
        """Raise a UserError if writing these files would replace somebody else's."""
        present = [name for name in names if (self.path / name).exists() or (self.path / name).is_symlink()]
        taken = [str(self.path / name) for name in present if not self.owns(name)]
        if taken:
            raise UserError(
                f"This command would replace {', '.join(taken)}, which ibrun did not write or which changed since. "
                "Move it away, or choose another output."
            )

    def write(self, files: Files) -> None:
        """Write files beside the index. They are recorded first, so that after a kill either version is known."""
        if not files:
            return
        self.check_free(files)
        for name, content in files.items():
            present = [checksum((self.path / name).read_bytes())] if (self.path / name).exists() else []
            self.index.files[name] = list(dict.fromkeys([*present, checksum(content)]))
        write_index(self.path, self.index)
        write_files(self.path, files)

    def begin(self, index: Index) -> None:
        """Make ``index`` the folder's. A different command's tables and figures are first set aside."""
        files = self.index.files
        if self.index.sweeps and self.index.sweeps != index.sweeps:
            self._set_aside()
            files = {}
        self.index = replace(index, files=files)
        write_index(self.path, self.index)

    def _set_aside(self) -> None:
        """Move the present command's files to ``earlier/N``, where they still open. Its jobs stay, to be reused."""
        target = next_earlier_folder(self.path)
        owned = {name: checksums for name, checksums in self.index.files.items() if self.owns(name)}

        sweeps = []
        for sweep in self.index.sweeps:
            jobs = [replace(job, folder=f"../../{job.folder}") for job in sweep.jobs]
            sweeps.append(replace(sweep, jobs=jobs))
        write_index(target, Index(self.index.command, sweeps, self.index.report, owned))

        for name in owned:
            (self.path / name).replace(target / name)
