"""Every key of every shipped option, for ``--help`` and for advice on a key that was not taken."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

from ibrun.cli.compose import study_key
from ibrun.options.building import declared_keys, shipped_class, shipped_names
from ibrun.options.option import Option
from ibrun.runner.job import CommandSettings
from ibrun.runner.task import Task
from ibrun.studies.study import Study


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
    if not issubclass(kind, Option):
        yield from _fields_of(kind, prefix, taker)
        return
    for name in shipped_names(kind.group):
        yield from _fields_of(shipped_class(kind, name), prefix, f"{kind.group}={name}")


def _fields_of(kind: type, prefix: str, taker: str) -> Iterator[tuple[str, dataclasses.Field[Any], str]]:
    """Yield the keys of one dataclass, and of the groups that it holds."""
    for field, field_type in declared_keys(kind):
        if isinstance(field_type, type) and dataclasses.is_dataclass(field_type):
            yield from _keys_of(field_type, f"{prefix}{field.name}.", taker)
        else:
            yield f"{prefix}{field.name}", field, taker
