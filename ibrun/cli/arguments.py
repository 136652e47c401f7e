"""Reading ``key=value`` arguments in Hydra's grammar."""

import math
from collections.abc import Iterable
from itertools import islice, product
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException

from ibrun.errors import UserError
from ibrun.results.index import Coordinates, as_coordinate

MOST_JOBS = 10_000
# Paths, titles and the names of columns are taken as typed, outside the grammar.
TEXT_KEYS = ("output", "dataset.path", "dataset.root", "dataset.label", "figure.title")
TEXT_LIST_KEYS = ("dataset.ignore", "dataset.inputs", "figure.formats")

Choices = dict[str, list[Any]]  # each key's values; more than one is a sweep


def parse(arguments: Iterable[str]) -> Choices:
    """Read ``key=value`` arguments into the values of each key."""
    choices: Choices = {}
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")
        if not equals or not key or key.startswith("~"):
            raise UserError(f"Cannot read '{argument}'. Settings are written key=value, with no spaces; see --help.")
        if not text:
            raise UserError(f"{key} has no value. Write {key}=VALUE, with no space after the equals sign.")
        if key in choices:
            raise UserError(f"{key} is given twice. To sweep it, write its values with commas: {key}=A,B.")
        distinct = {repr(value): value for value in _values(key, text)}
        choices[key] = list(distinct.values())
    return choices


def combinations(choices: Choices) -> list[dict[str, Any]]:
    """List every combination of one value for each key."""
    count = math.prod(map(len, choices.values()))
    if count > MOST_JOBS:
        raise UserError(f"This sweep has {count:,} jobs, and the limit is {MOST_JOBS:,}. Split it into several.")
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def coordinates(choices: Choices, chosen: dict[str, Any]) -> Coordinates:
    """Pick the swept keys out of one combination."""
    return {key: as_coordinate(chosen[key]) for key, values in choices.items() if len(values) > 1}


def _values(key: str, text: str) -> list[Any]:
    """Read the value or values of one key."""
    if key in TEXT_KEYS and text != "null" and text[0] not in "'\"":
        is_one_value = key in ("output", "figure.title") or Path(text).exists()
        return [text] if is_one_value else text.split(",")
    if key == "figure.size" and text[0].isdigit():  # it cannot be swept, so its brackets may be left out
        text = f"[{text}]"

    try:
        values = _lists_of_names(text) if key in TEXT_LIST_KEYS and text != "null" else _in_grammar(text)
    except (HydraException, yaml.YAMLError) as error:
        raise UserError(
            f"Cannot read the value of {key}={text}. Write a value, a list as [1,2], or a sweep as 1,2 or range(1,7); "
            f"put other text in quotes: \"{key}='…'\"."
        ) from error
    if not 0 < len(values) <= MOST_JOBS:
        raise UserError(f"{key}={text} must give from 1 to {MOST_JOBS:,} values.")
    return values


def _lists_of_names(text: str) -> list[Any]:
    """Read lists whose items all stay text. Names without brackets are one list, and no sweep."""
    lists = text if text.startswith("[") else f"[{text}]"
    return yaml.load(f"[{lists}]", yaml.BaseLoader)


def _in_grammar(text: str) -> list[Any]:
    """Read a value or a sweep as Hydra does."""
    override = OverridesParser.create().parse_override(f"key={text}")
    if not override.is_sweep_override():
        return [_unquoted(override.value())]
    return [_unquoted(value) for value in islice(override.sweep_iterator(), MOST_JOBS + 1)]


def _unquoted(value: Any) -> Any:
    """Replace Hydra's quoted strings with plain ones."""
    if isinstance(value, list):
        return [_unquoted(item) for item in value]
    return value.text if isinstance(value, QuotedString) else value
