"""From a figure and its caption to the contents of its files."""

import io
import textwrap
import warnings
from typing import NamedTuple

from matplotlib.figure import Figure

from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.style import GREY, plain_ticks

FORMATS = ("png", "pdf")
_CAPTION_CHARACTERS_PER_INCH = 16
_TITLE_CHARACTERS = 40


class Drawing(NamedTuple):
    """A figure that is ready but for its caption."""

    figure: Figure
    caption: str


def finish(drawing: Drawing) -> None:
    """Add the caption, and fix the layout, which each file would otherwise work out again."""
    figure = drawing.figure
    unbroken = [fact.replace(" ", "\N{NO-BREAK SPACE}") for fact in drawing.caption.split(SEPARATOR)]
    width = int(figure.get_figwidth() * _CAPTION_CHARACTERS_PER_INCH)
    figure.supxlabel(textwrap.fill(SEPARATOR.join(unbroken), width, break_on_hyphens=False), fontsize=7.5, color=GREY)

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


def render(drawing: Drawing, stem: str) -> dict[str, bytes]:
    """Return the contents of ``stem.png`` and ``stem.pdf``. Call it, like all drawing, under ``styled``."""
    files = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks
        finish(drawing)
        for kind in FORMATS:
            content = io.BytesIO()
            drawing.figure.savefig(content, format=kind)
            files[f"{stem}.{kind}"] = content.getvalue()
    return files
