"""Composing one job from the config files and the typed keys, and the catalogue of all keys."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ibrun.cli.config_files import OVERLAYS, ConfigFiles
from ibrun.errors import UserError
from ibrun.options.building import (
    SOURCE,
    TARGET,
    Settings,
    build,
    complete,
    declared_keys,
    is_section,
    shipped_class,
    shipped_names,
)
from ibrun.options.option import Option
from ibrun.options.settings import flatten
from ibrun.runner.job import CommandSettings, Job
from ibrun.runner.task import Task, build_task, complete_task
from ibrun.studies.study import Study

_CHOICE_KEYS = ("name", TARGET, SOURCE)  # These say which option of a group is meant
_THEORY_KEYS = ("delta", "finite_sample_constant")  # Users set these keys of shipped studies as theory.KEY.


def study_key(field: str) -> str:
    """Return the key by which users set a field of a shipped study."""
    return f"theory.{field}" if field in _THEORY_KEYS else f"study.{field}"


def compose(files: ConfigFiles, chosen: dict[str, Any], stored: Settings | None = None) -> Job:
    """Make the job for one value of each typed key, on top of a finished job's ``stored`` settings, if any.

    Later sources win: a class's defaults, the option's file, the protocol, the experiment, the stored settings, the
    file of a typed option, and the typed keys.
    """
    groups = {group: chosen[group] for group in chosen if group in files.groups and group != "study"}
    composition = files.compose(groups)
    keys = composition.keys if stored is None else _under_stored(files, stored)

    # A typed option replaces the group's option, and keeps the keys that its own file does not set.
    for group in groups.keys() - set(OVERLAYS):
        own = files.compose({group: groups[group]}).keys[group]
        shared = keys[group] if isinstance(keys.get(group), dict) else {}
        if group == "estimator":  # Null marks an unused key, and any key such as bins would override auto.
            shared = {key: value for key, value in shared.items() if value is not None and groups[group] != "auto"}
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
    settings = complete_task(keys)
    command = complete(CommandSettings, keys, "")

    # An experiment's keys for the option that it expected are no mistake once another option has been typed.
    users_keys = {}
    for key, path in composition.users_keys.items():
        if path.parent.name not in OVERLAYS or key.partition(".")[0] not in chosen:
            is_shipped_study = key.startswith("study.") and "name" in (study or {})
            users_keys[study_key(key.removeprefix("study.")) if is_shipped_study else key] = path
    return Job(settings, study=study, command=command, users_keys=users_keys)


def keys_in_effect(job: Job) -> dict[str, Any]:
    """Return the job's values by dotted key, without the keys that have no effect."""
    values = flatten(job.settings | job.command)
    for name, value in flatten(job.study or {}).items():
        values[f"study.{name}" if TARGET in (job.study or {}) else study_key(name)] = value
    idle = build_task(job.settings).idle_keys()
    return {key: value for key, value in values.items() if key not in idle}


def takes(values: dict[str, Any], key: str) -> bool:
    """Say whether a key or a group, as a user writes it, is among the ``values`` that are in effect."""
    if key.rpartition(".")[2] in _CHOICE_KEYS and key not in values:
        key = key.rpartition(".")[0]
    return key in ("experiment", "study", *values) or any(name.startswith(f"{key}.") for name in values)


def _under_stored(files: ConfigFiles, stored: Settings) -> dict[str, Any]:
    """Return stored settings as keys. Their protocol's keys for other estimators are added."""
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


class Key(NamedTuple):
    """A key that users can set."""

    field: dataclasses.Field[Any]
    takers: list[str]  # the options that take it, as in "estimator=kde"; empty for the command's own keys


def all_keys() -> dict[str, Key]:
    """Collect the keys by their dotted names. This imports every shipped option."""
    found = [*_keys_of(CommandSettings, "", ""), *_keys_of(Task, "", "")]
    found += [(study_key(name), field, taker) for name, field, taker in _keys_of(Study, "", "")]

    # Where several options declare a key, the first declaration is kept, and that should be the default task's.
    found.sort(key=lambda entry: entry[2] not in ("", "task=plane"))
    keys: dict[str, Key] = {}
    for name, field, taker in found:
        takers = keys.setdefault(name, Key(field, [])).takers
        if taker and taker not in takers:
            takers.append(taker)
    return keys


def _keys_of(kind: type, prefix: str, taker: str) -> Iterator[tuple[str, dataclasses.Field[Any], str]]:
    """Yield (name, field, the option that takes it) for a dataclass, or for each option of a group's base class."""
    options = {taker: kind}
    if issubclass(kind, Option):
        options = {f"{kind.group}={name}": shipped_class(kind, name) for name in shipped_names(kind.group)}

    for option, option_class in options.items():
        for field, field_type in declared_keys(option_class):
            if is_section(field_type):
                yield from _keys_of(field_type, f"{prefix}{field.name}.", option)
            else:
                yield f"{prefix}{field.name}", field, option
