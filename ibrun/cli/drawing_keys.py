"""The keys of the commands that only draw, ``ibrun plot`` and ``ibrun compare``."""

from dataclasses import fields
from typing import Any

from ibrun.cli.arguments import parse
from ibrun.commands.plan import CommandSettings
from ibrun.errors import UserError
from ibrun.options.building import build, complete
from ibrun.plotting.settings import FigureSettings

FIGURE_KEYS = tuple(f"figure.{field.name}" for field in fields(FigureSettings))


def drawing_settings(command: str, words: list[str], also: str) -> CommandSettings:
    """Read the ``figure.*`` keys, and the one other key that the command takes."""
    taken = (also, *FIGURE_KEYS)
    figure: dict[str, Any] = {}
    keys: dict[str, Any] = {"figure": figure}
    for key, values in parse(words).items():
        if key not in taken:
            raise UserError(
                f"ibrun {command} takes {', '.join(taken)}, and not {key}. To measure anew, see ibrun measure."
            )
        if len(values) > 1:
            raise UserError(f"{key} cannot be swept. Give one value.")

        section = figure if key in FIGURE_KEYS else keys
        section[key.removeprefix("figure.")] = values[0]
    return build(CommandSettings, complete(CommandSettings, keys, ""), "")
