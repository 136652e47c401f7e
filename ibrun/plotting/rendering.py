"""From a figure and its caption to the contents of its files."""

import io
import textwrap
import warnings
from itertools import pairwise
from typing import NamedTuple

import matplotlib as mpl
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text

from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.settings import FigureSettings, figure_settings
from ibrun.plotting.style import GREY, legend_arguments, legend_entries, legend_points, plain_ticks

# Fitting text to small axes: wrapping their labels, thinning their ticks, and making room for a legend.

_X_TICK_GAP = 5  # points between the labels of two ticks
_Y_TICK_GAP = -1  # the box of a line of text is taller than its digits
_LEGEND_GAP = 0.08  # of the axes' height, between the legend and the old top
_TALLEST_LEGEND = 0.8  # of the axes' height


def wrap_labels(axes: Axes) -> bool:
    """Break the title and the axis labels into lines no longer than the axes, and say whether any was longer."""
    width, height = axes.bbox.size
    wrapped = [_wrap(axes.title, width), _wrap(axes.xaxis.label, width), _wrap(axes.yaxis.label, height)]
    return any(wrapped)


def _wrap(text: Text, room: float) -> bool:
    """Break a text into lines of at most ``room`` pixels where it has spaces, and say whether that changed it."""
    original = text.get_text()
    if not original:
        return False

    characters = max(map(len, original.splitlines()))
    while characters > 1 and max(text.get_window_extent().size) > room:
        characters -= 1
        text.set_text(textwrap.fill(original, characters, break_long_words=False, break_on_hyphens=False))
        if " " not in text.get_text():
            break
    return text.get_text() != original


def thin_ticks(axis: Axis) -> None:
    """Keep only every second, third ... tick of an axis, if their labels would otherwise touch."""
    low, high = sorted(axis.get_view_interval())
    labels = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    shown = {place: label for place, label in labels if low <= place <= high and label.get_text()}
    if any(label.get_rotation() for label in shown.values()):
        return

    # The layout left room for the ticks that it saw. An axis that it lengthened can have a new one at the edge.
    boxes = {place: label.get_window_extent() for place, label in shown.items()}
    places = [place for place, box in boxes.items() if box.x1 <= axis.figure.bbox.x1 or axis is axis.axes.yaxis]

    gap = (_X_TICK_GAP if axis is axis.axes.xaxis else _Y_TICK_GAP) * axis.figure.dpi / 72
    step = 1
    while any(boxes[one].padded(gap).overlaps(boxes[other]) for one, other in pairwise(places[::-step])):
        step += 1
    if len(places[::-step]) < len(shown):
        axis.set_major_locator(ticker.FixedLocator(sorted(places[::-step])))


def legend_inside(axes: Axes) -> None:
    """Put a legend at the top of the axes, and raise their upper limit so that all the data lies beneath it."""
    entries = legend_entries([axes])
    if not entries:
        return

    points = FontProperties(size="x-small").get_size_in_points()
    legend = axes.legend(
        **legend_arguments(entries, width=72 * axes.bbox.width / axes.figure.dpi / points),
        loc="upper center",
        fontsize=points,
        labelspacing=0.25,
        borderaxespad=0.2,
        framealpha=1,
        edgecolor="none",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # a dollar sign in a folder's name stays a dollar sign

    share = min(legend.get_window_extent().height / axes.bbox.height + _LEGEND_GAP, _TALLEST_LEGEND)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    (new_top,) = scale.inverted().transform([bottom + (top - bottom) / (1 - share)])
    axes.set_ylim(top=new_top, auto=None)


_CAPTION_CHARACTER_WIDTH = 0.6  # times the size of its font
_NO_BREAK = "\N{NO-BREAK SPACE}"
_TITLE_CHARACTERS = 40  # in a line above a panel
_HEADING_CHARACTERS_PER_INCH = 9
_HEADING_LINE_INCHES = 0.23


class Drawing(NamedTuple):
    """A figure that is ready but for its caption."""

    figure: Figure
    caption: str


def finish(drawing: Drawing) -> None:
    """Apply the ``figure.*`` keys, and fix the layout, which each file would otherwise work out again."""
    figure = drawing.figure
    settings = figure_settings()
    FigureCanvasAgg(figure)  # it keeps one renderer, which remembers the sizes of the texts that it has measured
    if settings.size is not None:
        figure.set_figwidth(settings.size[0])
    if not settings.legend:
        _remove_legends(figure)

    margins: list[Artist] = list(figure.legends)
    if settings.caption:
        margins.append(_add_caption(figure, drawing.caption))
    margin_inches = sum(artist.get_window_extent().height for artist in margins) / figure.dpi
    top = _set_height_and_title(figure, settings, margin_inches)

    for axes in figure.axes:
        lines = [textwrap.fill(line, _TITLE_CHARACTERS) for line in axes.get_title().splitlines()]
        axes.title.set_text("\n".join(lines))
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() in ("log", "symlog"):
                plain_ticks(axis)
    _fix_layout(figure, fit_text=settings.size is not None)

    # Only now may a legend move under the title: the layout makes no room for one that has been moved.
    for legend in figure.legends if settings.title else ():
        legend.set_bbox_to_anchor((0, 0, 1, top), figure.transFigure)


def _remove_legends(figure: Figure) -> None:
    """Remove the legends of the figure and of its panels."""
    for legend in [*figure.legends, *(axes.get_legend() for axes in figure.axes)]:
        if legend is not None:
            legend.remove()


def _set_height_and_title(figure: Figure, settings: FigureSettings, margin_inches: float) -> float:
    """Make the figure tall enough, and put any title in a strip of its own. Return the share of the height below it.

    Args:
        figure: The figure, at its final width.
        settings: The keys. A height that they give is kept unless the panels would become unreadable.
        margin_inches: The height of the legend and the caption.
    """
    lines = textwrap.wrap(settings.title or "", int(figure.get_figwidth() * _HEADING_CHARACTERS_PER_INCH))
    strip = _HEADING_LINE_INCHES * (len(lines) + 0.5) if lines else 0
    wanted = settings.size[1] if settings.size and len(settings.size) == 2 else figure.get_figheight() + strip
    needed = getattr(figure, "least_height", 0) + margin_inches + strip
    figure.set_figheight(max(wanted, needed))

    top = 1 - strip / figure.get_figheight()
    if lines:
        figure.suptitle("\n".join(lines), y=(1 + top) / 2, va="center", fontsize=1.35 * mpl.rcParams["font.size"])
        figure.set_layout_engine("constrained", rect=(0, 0, 1, top))
    return top


def _fix_layout(figure: Figure, fit_text: bool) -> None:
    """Lay the figure out for the last time. With ``fit_text``, labels and ticks are fitted to the panels' sizes."""
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)

        # Wrapped labels make the panels smaller, so that other labels may have to be wrapped too.
        while fit_text and sum(map(wrap_labels, figure.axes)):
            engine.execute(figure)
    figure.set_layout_engine("none")

    for axes in figure.axes if fit_text else ():
        thin_ticks(axes.xaxis)
        thin_ticks(axes.yaxis)


def _add_caption(figure: Figure, caption: str) -> Text:
    """Write the caption under the panels. Lines break between its facts, unless one fact is too long for a line."""
    points = legend_points() - 1
    width = int(figure.get_figwidth() * 72 / (_CAPTION_CHARACTER_WIDTH * points))
    facts = []
    for fact in caption.split(SEPARATOR):
        fits = len(fact + SEPARATOR) <= width
        facts.append(fact.replace(" ", _NO_BREAK) if fits else fact)
    text = SEPARATOR.replace(" ", _NO_BREAK, 1).join(facts)  # so that no line starts with the separator
    return figure.supxlabel(textwrap.fill(text, width, break_on_hyphens=False), fontsize=points, color=GREY)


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
