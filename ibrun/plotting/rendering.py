"""From a figure and its caption to the contents of its files."""

import io
import textwrap
import warnings
from typing import NamedTuple

from matplotlib.figure import Figure

from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.settings import figure_settings
from ibrun.plotting.style import GREY, plain_ticks

_CAPTION_CHARACTERS_PER_INCH = 16
_NO_BREAK = "\N{NO-BREAK SPACE}"
_TITLE_CHARACTERS = 40  # in a line above a panel
_HEADING_CHARACTERS_PER_INCH = 9
_HEADING_LINE_INCHES = 0.23


class Drawing(NamedTuple):
    """A figure that is ready but for its caption."""

    figure: Figure
    caption: str


def finish(drawing: Drawing) -> None:
    """Add the size, title and caption, and fix the layout, which each file would otherwise work out again."""
    figure = drawing.figure
    settings = figure_settings()
    if settings.size is not None:
        figure.set_size_inches(settings.size[0], settings.size[1])
    top = _add_title(figure, settings.title, may_grow=settings.size is None) if settings.title else 1
    _add_caption(figure, drawing.caption)

    for axes in figure.axes:
        lines = [textwrap.fill(line, _TITLE_CHARACTERS) for line in axes.get_title().splitlines()]
        axes.title.set_text("\n".join(lines))
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() in ("log", "symlog"):
                plain_ticks(axis)

    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
    figure.set_layout_engine("none")

    # Only now may a legend move under the title: the layout makes no room for one that has been moved.
    for legend in figure.legends if settings.title else ():
        legend.set_bbox_to_anchor((0, 0, 1, top), figure.transFigure)


def _add_title(figure: Figure, title: str, may_grow: bool) -> float:
    """Put the title in a strip of its own, clear of any legend, and return the share of the height that is left."""
    lines = textwrap.wrap(title, int(figure.get_figwidth() * _HEADING_CHARACTERS_PER_INCH))
    strip = _HEADING_LINE_INCHES * (len(lines) + 0.5)
    if may_grow:
        figure.set_figheight(figure.get_figheight() + strip)

    top = max(1 - strip / figure.get_figheight(), 0.5)
    figure.suptitle("\n".join(lines), y=(1 + top) / 2, va="center", fontsize=13)
    figure.set_layout_engine("constrained", rect=(0, 0, 1, top))
    return top


def _add_caption(figure: Figure, caption: str) -> None:
    """Write the caption under the panels. Lines break between its facts, unless one fact is too long for a line."""
    width = int(figure.get_figwidth() * _CAPTION_CHARACTERS_PER_INCH)
    facts = []
    for fact in caption.split(SEPARATOR):
        fits = len(fact + SEPARATOR) <= width
        facts.append(fact.replace(" ", _NO_BREAK) if fits else fact)
    text = SEPARATOR.replace(" ", _NO_BREAK, 1).join(facts)  # so that no line starts with the separator
    figure.supxlabel(textwrap.fill(text, width, break_on_hyphens=False), fontsize=7.5, color=GREY)


def figure_files(stem: str) -> list[str]:
    """Name a figure's file in each of ``figure.formats``."""
    return [f"{stem}.{kind}" for kind in dict.fromkeys(figure_settings().formats)]


def render(drawing: Drawing, stem: str) -> dict[str, bytes]:
    """Return the contents of a figure's files, by name. Call it, like all drawing, under ``styled``."""
    files = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        finish(drawing)
        for name in figure_files(stem):
            content = io.BytesIO()
            drawing.figure.savefig(content, format=name.rpartition(".")[2])
            files[name] = content.getvalue()
    return files
