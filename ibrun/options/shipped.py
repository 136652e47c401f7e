"""The YAML files that come with ibrun, read without Hydra."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ibrun.errors import UserError

SHIPPED = Path(str(files("ibrun.configs")))


def options_in(folder: Path) -> dict[str, list[str]]:
    """List the groups in a folder of configs, each with the names of its options."""
    groups = {}
    for group in sorted(folder.glob("*/")):
        names = sorted(path.stem for path in group.glob("[!_]*.yaml"))
        if names:
            groups[group.name] = names
    return groups


@cache
def _read(name: str) -> dict[str, Any]:
    """Read one shipped file, given by its path within the configs."""
    return yaml.safe_load((SHIPPED / f"{name}.yaml").read_bytes())


@cache
def shipped_names(group: str) -> list[str]:
    """List a group's shipped options. A study is declared by the experiment of the same name."""
    if group != "study":
        return options_in(SHIPPED).get(group, [])
    return [name for name in shipped_names("experiment") if isinstance(_read(f"experiment/{name}").get("study"), dict)]


def shipped_option(group: str, name: str | None) -> dict[str, Any]:
    """Return the keys of a shipped option, with its ``_target_``. Without a name it is the group's default."""
    if name is None:
        defaults = [entry for entry in _read("config")["defaults"] if isinstance(entry, dict)]
        name = next((entry[group] for entry in defaults if group in entry), None)
    if name not in shipped_names(group):
        raise UserError(f"There is no {group}={name}. The options are {', '.join(shipped_names(group))}.")

    if group == "study":
        return dict(_read(f"experiment/{name}")["study"])
    return dict(_read(f"{group}/{name}"))
