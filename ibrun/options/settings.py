"""Declaring a key, and checking the value that a user gives it."""

import dataclasses
import types
import typing
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ibrun.errors import UserError

POSITIVE = (1e-30, 1e30)
NOT_NEGATIVE = (0.0, 1e30)


def setting(
    default: Any = dataclasses.MISSING,
    meaning: str = "",
    *,
    between: tuple[float, float] | None = None,
    choices: Collection[str] | None = None,
) -> Any:
    """Declare a field of a dataclass as a key that users can set.

    Args:
        default: The value if no file and no user gives one.
        meaning: One line for ``ibrun --help``.
        between: Inclusive limits on the number, or on each number of a tuple.
        choices: The words that are allowed.

    Example:
        ``bins: int = setting(30, "intervals on [-1, 1]", between=(1, 10**6))``
    """
    return dataclasses.field(default=default, metadata={"meaning": meaning, "between": between, "choices": choices})


def checked_value(key: str, value: Any, kind: Any, field: dataclasses.Field[Any]) -> Any:
    """Return ``value`` as the type ``kind``, or raise a UserError that names ``key`` and what it takes.

    Lists become tuples, and paths become absolute. A type that is not known here takes any value.
    """
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kinds = typing.get_args(kind)
        others = [other for other in kinds if other is not types.NoneType]
        if len(others) > 1 or (value is None and types.NoneType in kinds):
            return value
        kind = others[0]

    if typing.get_origin(kind) in (tuple, list):
        if not isinstance(value, list | tuple):
            raise UserError(f'{key} takes a list, not {as_typed(value)}. Use brackets: "{key}=[A,B]".')
        return tuple(checked_value(key, item, typing.get_args(kind)[0], field) for item in value)
    if kind is bool:
        if value not in (True, False):  # 1 and 0 are equal to these
            raise UserError(f"{key} takes true or false, not {as_typed(value)}.")
        return bool(value)
    if kind in (int, float):
        return _number(key, value, kind, field.metadata.get("between"))
    if kind is str:
        return _word(key, value, field.metadata.get("choices"))
    if kind is Path:
        return Path(_word(key, value, None)).expanduser().absolute()
    return value


def as_typed(value: Any) -> str:
    """Write a value as a user would type it."""
    if isinstance(value, list | tuple):
        return f"[{','.join(as_typed(item) for item in value)}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested settings into a mapping from dotted keys, such as ``optimizer.lr``, to values."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _number(key: str, value: Any, kind: type, between: tuple[float, float] | None) -> Any:
    """Accept a number within its limits. A whole number may be written as 1e4."""
    valid = isinstance(value, Real) and not isinstance(value, bool)
    if valid and kind is int:
        valid = isinstance(value, Integral) or float(value).is_integer()
    if valid and between:
        valid = between[0] <= value <= between[1]
    if valid:
        return kind(value)

    if kind is int:
        limits = f" from {between[0]:,} to {between[1]:,}" if between else ""
        raise UserError(f"{key} takes whole numbers{limits}, not {as_typed(value)}.")
    limits = f" from {between[0]:g} to {between[1]:g}" if between else ""
    raise UserError(f"{key} takes numbers{limits}, not {as_typed(value)}.")


def _word(key: str, value: Any, choices: Collection[str] | None) -> str:
    """Accept text, or a number that stands for its digits."""
    if value is None or isinstance(value, list | tuple | dict):
        raise UserError(f"{key} takes one word or text, not {as_typed(value)}.")
    word = as_typed(value)
    if choices is not None and word not in choices:
        raise UserError(f"{key} takes one of {', '.join(choices)}, not {word}.")
    return word
