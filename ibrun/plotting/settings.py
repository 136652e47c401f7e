"""The ``figure.*`` keys, and which of their values are in force.

Like Matplotlib's ``rcParams``, the settings apply to whatever is drawn within a block, so that a task's or a study's
``draw`` need not pass them on. ``rendering.finish`` applies the title, the caption and the legend to a finished figure.
Two keys cannot wait until then. ``size`` decides how many panels stand in a row and how large their text is, and
``spread`` decides what is drawn.
"""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass

from ibrun.errors import UserError
from ibrun.options.settings import as_typed, setting

_LONGEST_TITLE = 200  # characters


@dataclass(frozen=True, kw_only=True)
class FigureSettings:
    """How figures look, and in which formats they are written. These keys change no result."""

    title: str | None = setting(None, "a title above each figure")
    size: tuple[float, ...] | None = setting(
        None, "[width] or [width,height] of each figure in inches", between=(2, 40)
    )
    formats: tuple[str, ...] = setting(("png", "pdf"), "[] draws nothing", choices=("png", "pdf", "svg"))
    spread: bool = setting(False, "show the range of the networks in the information plane")
    caption: bool = setting(True, "write under each figure how its numbers were made")
    legend: bool = setting(True, "give each figure its legend")

    def __post_init__(self) -> None:
        if self.size is not None and len(self.size) not in (1, 2):
            raise UserError(f"figure.size takes inches, as [3.3] or [8,4.5], not {as_typed(self.size)}.")
        if self.title is not None and len(self.title) > _LONGEST_TITLE:
            raise UserError(f"figure.title has {len(self.title)} characters. Shorten it to {_LONGEST_TITLE}.")


_IN_FORCE = ContextVar("figure settings", default=FigureSettings())  # noqa: B039 (the settings are frozen)


def figure_settings() -> FigureSettings:
    """Return the settings that are in force."""
    return _IN_FORCE.get()


def drawing_with(settings: FigureSettings) -> AbstractContextManager[object]:
    """Put these settings in force within a ``with`` block."""
    return _IN_FORCE.set(settings)
