"""From the files' keys and the typed ones to checked settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ibrun.cli.config_files import OVERLAYS, ConfigFiles
from ibrun.errors import UserError
from ibrun.options.building import SOURCE, TARGET, Settings, build, complete, shipped_names
from ibrun.options.settings import flatten
from ibrun.runner.job import CommandSettings
from ibrun.runner.task import build_task, complete_task
from ibrun.studies.study import Study

_CHOICE_KEYS = ("name", TARGET, SOURCE)  # they say which option of a group is meant
_THEORY_KEYS = ("delta", "finite_sample_constant")  # the shipped studies take these from the section theory


@dataclass(frozen=True)
class Composed:
    """The checked settings for one value of each typed key."""

    job: Settings
    study: Settings | None
    command: Settings
    values: dict[str, Any]  # all of those by dotted key, less the keys that have no effect
    users_keys: dict[str, Path]  # what the user's files set

    def takes(self, key: str) -> bool:
        """Say whether a key or a group, as a user writes it, has an effect on these settings."""
        if key in ("experiment", "study"):
            return True
        if key.rpartition(".")[2] in _CHOICE_KEYS and key not in self.values:
            key = key.rpartition(".")[0]
        return key in self.values or any(name.startswith(f"{key}.") for name in self.values)


def study_key(field: str) -> str:
    """Return the key by which users set a field of a shipped study."""
    return f"theory.{field}" if field in _THEORY_KEYS else f"study.{field}"


def compose(files: ConfigFiles, chosen: dict[str, Any], stored: Settings | None = None) -> Composed:
    """Work out the settings for one value of each typed key, on top of a finished job's ``stored`` settings, if any.

    Later sources win: a class's defaults, the option's file, the protocol, the experiment, the stored settings, the
    file of a typed option, and the typed keys.
    """
    groups = {group: chosen[group] for group in chosen if group in files.groups and group != "study"}
    composition = files.compose(groups)
    keys = composition.keys
    if stored is not None:
        keys = _under_stored(files, stored)

    for group in groups.keys() - set(OVERLAYS):
        own = files.compose({group: groups[group]}).keys[group]
        shared = keys[group] if isinstance(keys.get(group), dict) else {}
        if group == "estimator":
            shared = _kept_by_estimator(groups[group], shared)
        keys[group] = {key: value for key, value in shared.items() if key not in _CHOICE_KEYS} | own

    keys["study"] = _study_keys(files, chosen.get("study", keys.get("study")))
    has_study = any(key in keys["study"] for key in _CHOICE_KEYS)
    for key, value in chosen.items():
        if key not in files.groups:
            _set(keys, key, _literal(value))
    keys = _interpolated(keys)

    study = complete(Study, keys["study"] | keys.get("theory", {}), "study") if has_study else None
    if study is not None:
        keys = build(Study, study, "study").adjust(keys)
    job = complete_task(keys)
    command = complete(CommandSettings, keys, "")

    values = flatten(job | command)
    for field, value in flatten(study or {}).items():
        values[f"study.{field}" if TARGET in (study or {}) else study_key(field)] = value
    for key in build_task(job).idle_keys():
        values.pop(key, None)

    # What an experiment sets for the option that it expected is no mistake once another has been typed.
    users_keys = {}
    for key, path in composition.users_keys.items():
        if path.parent.name not in OVERLAYS or key.partition(".")[0] not in chosen:
            users_keys[key] = path
    return Composed(job, study, command, values, users_keys)


def _kept_by_estimator(name: str, keys: dict[str, Any]) -> dict[str, Any]:
    """Pick the keys of a protocol or a stored run that still hold once the estimator ``name`` has been typed."""
    if name == "auto":  # any key, such as bins, would choose another estimator
        return {}
    return {key: value for key, value in keys.items() if value is not None}  # null marks a key that was not in use


def _under_stored(files: ConfigFiles, stored: Settings) -> dict[str, Any]:
    """Return stored settings as keys. Their protocol adds what it sets for other estimators than the stored one."""
    protocol = stored["protocol"] if stored["protocol"] in files.groups["protocol"] else "text"
    spare = files.compose({"protocol": protocol}).keys["estimator"]
    spare = {key: value for key, value in spare.items() if key not in (*_CHOICE_KEYS, *stored["estimator"])}
    return _literal(stored) | {"estimator": spare | _literal(stored["estimator"])}


def _study_keys(files: ConfigFiles, study: Any) -> dict[str, Any]:
    """Return the keys of a study that is given by its keys, by its name, or not at all."""
    if study is None or isinstance(study, dict):
        return study or {}
    files.check_option("study", study)
    if study in shipped_names("study"):
        return {"name": study}
    return files.compose({"study": study}).keys["study"]


def _set(keys: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key, as the last of its group."""
    *groups, leaf = key.split(".")
    for group in groups:
        if keys.get(group) is None:
            keys[group] = {}
        keys = keys[group]
        if not isinstance(keys, dict):
            raise UserError(f"There is no key '{key}'. ibrun --help lists the keys.")
    keys.pop(leaf, None)
    keys[leaf] = value


def _literal(value: Any) -> Any:
    """Keep text as text, where OmegaConf would read an interpolation."""
    if isinstance(value, dict):
        return {key: _literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return value.replace("${", "\\${") if isinstance(value, str) else value


def _interpolated(keys: dict[str, Any]) -> dict[str, Any]:
    """Fill in the references, such as ${epochs}, that files make to other keys."""
    if "${" not in repr(keys):
        return keys
    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(keys), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"Bad setting {error.full_key or ''}: {str(error).splitlines()[0]}.") from error
    return resolved
