"""From keys to objects, in two steps.

``complete`` turns the keys that files and users give into settings: plain data, checked, with the defaults filled in.
Settings are what results store and what identifies a job. ``build`` turns settings into the objects that do the work.
"""

import dataclasses
import inspect
import typing
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ibrun.errors import UserError
from ibrun.options.option import Option, Wrapper
from ibrun.options.settings import checked_value
from ibrun.options.user_code import blaming, import_target, is_shipped, signature_of, source_digest

Settings = dict[str, Any]

TARGET = "_target_"
SOURCE = "_source_"  # the digest of the code that a user's target runs
SHIPPED = Path(str(files("ibrun.configs")))  # the YAML files that come with ibrun


def complete(kind: type, given: dict[str, Any], path: str) -> Settings:
    """Check the given keys, and fill in the rest. Keys that the chosen option does not take are left out.

    Args:
        kind: A dataclass of keys, or the base class of a group, in which case ``given`` chooses the option.
        given: Nested keys and their values.
        path: What stands before these keys when a user types them, such as "optimizer".
    """
    if not issubclass(kind, Option):
        return _complete_fields(kind, given, path)

    target, keys = _choice(kind, given)
    found = import_target(target)
    chosen = _option_class(kind, found, target)
    meant = chosen.gives_way_to(keys)
    if meant is not None:
        return complete(kind, {"name": meant} | keys, path)

    settings = _complete_fields(chosen, chosen.settle(keys), path)
    if issubclass(chosen, Wrapper):
        settings |= _function_keys(chosen, found, keys, path)

    if not is_shipped(target):
        return {TARGET: target, SOURCE: source_digest(target)} | settings
    return ({"name": chosen.name} if chosen.name else {}) | settings


def build[Kind](kind: type[Kind], settings: Settings, path: str) -> Kind:
    """Make the object that completed settings describe."""
    if not issubclass(kind, Option):
        return kind(**_build_fields(kind, settings, path))

    target, keys = _choice(kind, settings)
    found = import_target(target)
    if SOURCE in settings and settings[SOURCE] != source_digest(target):
        raise UserError(f"The code of {target} has been edited since this job was planned. Run the command again.")

    chosen = _option_class(kind, found, target)
    arguments = _build_fields(chosen, keys, path)
    if issubclass(chosen, Wrapper):
        arguments["function"] = found
        arguments["keywords"] = _function_keys(chosen, found, keys, path)
    with blaming(target):
        return typing.cast(Kind, chosen(**arguments))


def from_keys[Kind](kind: type[Kind], given: dict[str, Any], path: str) -> Kind:
    """Check keys that come from Python, and make their object. A key that it does not take is an error.

    Example:
        ``from_keys(Estimator, {"name": "kde", "variance": 0.1}, "estimator")``
    """
    settings = complete(kind, given, path)
    for key, value in given.items():
        if key not in settings and key not in (TARGET, "name") and value is not None:
            taken = ", ".join(name for name in settings if name != "name" and not name.startswith("_"))
            raise UserError(f"{path}={given.get('name', path)} has no key {key!r}. It takes: {taken or 'none'}.")
    return build(kind, settings, path)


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


def shipped_class[Kind](kind: type[Kind], name: str | None) -> type[Kind]:
    """Return the class of a shipped option. No user's code is imported."""
    assert issubclass(kind, Option)
    target = shipped_option(kind.group, name)[TARGET]
    return typing.cast(type[Kind], _option_class(kind, import_target(target), target))


@cache
def declared_keys(kind: type) -> list[tuple[dataclasses.Field[Any], Any]]:
    """List the fields of a dataclass that users can set, each with its type."""
    fields = [field for field in dataclasses.fields(kind) if field.init and "internal" not in field.metadata]
    types = {field.name: field.type for field in fields}
    if any(isinstance(annotation, str) for annotation in types.values()):  # from __future__ import annotations
        with blaming(f"Reading the types of {kind.__name__}'s keys"):
            types = typing.get_type_hints(kind)
    return [(field, types[field.name]) for field in fields]


def _choice(kind: type[Option], given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the chosen option's target and its keys.

    Keys without a ``_target_`` are changes to the shipped option that ``name`` gives, or else to the default one.
    """
    keys = dict(given)
    keys.pop(SOURCE, None)
    if TARGET not in keys or ("name" in keys and is_shipped(str(keys[TARGET]))):
        keys.pop(TARGET, None)
        keys = shipped_option(kind.group, keys.pop("name", None)) | keys
    return str(keys.pop(TARGET)), keys


def _option_class(kind: type[Option], found: Callable[..., Any], target: str) -> type[Option]:
    """Return the class to make: the target itself, or the group's wrapper around it."""
    expected = f"a subclass of {kind.__module__}.{kind.__name__}"
    if not (isinstance(found, type) and issubclass(found, Option)):
        wrapper = kind.wrapper()
        if wrapper is None:
            raise UserError(f"_target_: {target} cannot be the {kind.group}. Name {expected}.")
        return wrapper

    if not issubclass(found, kind):
        raise UserError(f"_target_: {target} belongs to the group {found.group}, not {kind.group}. Name {expected}.")
    if inspect.isabstract(found):
        raise UserError(f"{target} lacks {' and '.join(sorted(found.__abstractmethods__))}. Define them.")
    return found


def is_section(kind: Any) -> bool:
    """Say whether a field of this type holds keys of its own."""
    return isinstance(kind, type) and dataclasses.is_dataclass(kind)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _complete_fields(kind: type, given: dict[str, Any], path: str) -> Settings:
    """Check a value for each of a dataclass's fields."""
    settings = {}
    for field, field_type in declared_keys(kind):
        key = _join(path, field.name)
        if is_section(field_type):
            section = given.get(field.name) or {}
            if not isinstance(section, dict):
                raise UserError(f"{key} is a group of keys, and cannot be {section}. Set one of them: {key}.KEY=VALUE.")
            settings[field.name] = complete(field_type, section, key)
        else:
            value = given[field.name] if field.name in given else _default(field, key)
            settings[field.name] = _plain(checked_value(key, value, field_type, field))
    return settings


def _default(field: dataclasses.Field[Any], key: str) -> Any:
    """Return the value of a key that nobody set."""
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        meaning = field.metadata.get("meaning")
        raise UserError(f"{key} needs a value. Add {key}=VALUE" + (f": {meaning}." if meaning else "."))
    return field.default


def _plain(value: Any) -> Any:
    """Convert a checked value to what JSON can hold."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def _build_fields(kind: type, settings: Settings, path: str) -> dict[str, Any]:
    """Make the value of each of a dataclass's fields."""
    arguments = {}
    for field, field_type in declared_keys(kind):
        key = _join(path, field.name)
        if is_section(field_type):
            arguments[field.name] = build(field_type, settings[field.name], key)
        else:
            arguments[field.name] = checked_value(key, settings[field.name], field_type, field)
    return arguments


def _function_keys(wrapper: type[Wrapper], function: Callable[..., Any], keys: dict[str, Any], path: str) -> Settings:
    """Pick the keys that a user's function takes, and check that none that it needs is missing."""
    with blaming(f"Reading the arguments of {function!r}", "Name a function or class that is written in Python."):
        parameters = list(signature_of(function).parameters.values())
    if not isinstance(function, type):
        parameters = parameters[wrapper.leading :]

    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    named = [each for each in named if each.name not in wrapper.supplied]
    for each in named:
        if each.default is each.empty and each.name not in keys:
            raise UserError(f"{function.__name__} needs the argument {each.name}. Add {path}.{each.name}=VALUE.")

    taken = {each.name for each in named}
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        taken |= keys.keys() - {field.name for field, _ in declared_keys(wrapper)}
    return {key: value for key, value in keys.items() if key in taken}
