"""Finishing a figure: its size, title, caption and layout, and then the contents of its files."""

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
from matplotlib.legend import Legend
from matplotlib.text import Text

from ibrun.plotting.captions import SEPARATOR
from ibrun.plotting.settings import FigureSettings, figure_settings
from ibrun.plotting.style import GREY, legend_arguments, legend_entries, legend_points, plain_ticks


class Drawing(NamedTuple):
    """A figure that is ready for ``finish``, with its caption."""

    figure: Figure
    caption: str


def figure_files(stem: str) -> list[str]:
    """Name a figure's file in each of ``figure.formats``."""
    return [f"{stem}.{kind}" for kind in dict.fromkeys(figure_settings().formats)]


def render(drawing: Drawing, stem: str) -> dict[str, bytes]:
    """Return the contents of a figure's files, by name. Like all drawing, this must be called under ``styled``."""
    files = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A label may be in a script that the font lacks.
        finish(drawing)
        for name in figure_files(stem):
            # With any layout engine, even "none", savefig draws the figure twice. Each call also restores an engine.
            with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
                drawing.figure.set_layout_engine(None)
            content = io.BytesIO()
            drawing.figure.savefig(content, format=name.rpartition(".")[2])
            files[name] = content.getvalue()
    return files


def finish(drawing: Drawing) -> None:
    """Apply the ``figure.*`` keys to a figure, and lay the figure out once for all its files."""
    figure = drawing.figure
    settings = figure_settings()
    FigureCanvasAgg(figure)  # This canvas keeps one renderer, which caches the sizes of texts.
    if settings.size is not None:
        figure.set_figwidth(settings.size[0])
    if not settings.legend:
        for legend in figure.findobj(Legend):
            legend.remove()

    margins: list[Artist] = list(figure.legends)
    if settings.caption:
        margins.append(_add_caption(figure, drawing.caption))
    margin_inches = sum(artist.get_window_extent().height for artist in margins) / figure.dpi
    top = _set_height_and_title(figure, settings, margin_inches)

    for axes in figure.axes:
        lines = [textwrap.fill(line, width=40) for line in axes.get_title().splitlines()]
        axes.title.set_text("\n".join(lines))
        _plain_log_ticks(axes)
    _lay_out(figure, fit_text=settings.size is not None)

    # The layout makes no room for a legend that has been moved, so legends move under the title afterwards.
    for legend in figure.legends if settings.title else ():
        legend.set_bbox_to_anchor((0, 0, 1, top), figure.transFigure)


def finish_axes(axes: Axes) -> None:
    """Apply the ``figure.*`` keys to a user's own axes, and fit their labels and ticks to their size."""
    settings = figure_settings()
    if settings.title:
        axes.set_title(settings.title, parse_math=False)
    if settings.legend and (entries := legend_entries([axes])):
        _legend_inside(axes, entries)
    _wrap_labels(axes)
    _plain_log_ticks(axes)
    _thin_ticks(axes.xaxis)
    _thin_ticks(axes.yaxis)


def _add_caption(figure: Figure, caption: str) -> Text:
    """Write the caption under the panels. Lines break between its facts, unless one fact is too long for a line."""
    no_break = "\N{NO-BREAK SPACE}"
    points = legend_points() - 1
    width = int(figure.get_figwidth() * 72 / (0.6 * points))  # characters
    facts = []
    for fact in caption.split(SEPARATOR):
        fits = len(fact + SEPARATOR) <= width
        facts.append(fact.replace(" ", no_break) if fits else fact)
    text = SEPARATOR.replace(" ", no_break, 1).join(facts)  # No line may start with the separator.
    return figure.supxlabel(textwrap.fill(text, width, break_on_hyphens=False), fontsize=points, color=GREY)


def _set_height_and_title(figure: Figure, settings: FigureSettings, margin_inches: float) -> float:
    """Make the figure tall enough, and put any title in a strip of its own. Return the share of the height below it.

    Args:
        figure: The figure, at its final width.
        settings: The keys. A height that they give is kept unless the panels would become unreadable.
        margin_inches: The height of the legend and the caption.
    """
    # The title has 9 characters to the inch, and its lines are 0.23 inches apart.
    lines = textwrap.wrap(settings.title or "", int(9 * figure.get_figwidth()))
    strip = 0.23 * (len(lines) + 0.5) if lines else 0
    wanted = settings.size[1] if settings.size and len(settings.size) == 2 else figure.get_figheight() + strip
    needed = getattr(figure, "least_height", 0) + margin_inches + strip
    figure.set_figheight(max(wanted, needed))

    top = 1 - strip / figure.get_figheight()
    if lines:
        figure.suptitle("\n".join(lines), y=(1 + top) / 2, va="center", fontsize=1.35 * mpl.rcParams["font.size"])
        figure.set_layout_engine("constrained", rect=(0, 0, 1, top))
    return top


def _lay_out(figure: Figure, fit_text: bool) -> None:
    """Lay the figure out for the last time. With ``fit_text``, labels and ticks are fitted to the panels' sizes."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)

        # Wrapped labels make the panels smaller, so that other labels may have to be wrapped too.
        while fit_text and sum(map(_wrap_labels, figure.axes)):
            engine.execute(figure)
    figure.set_layout_engine("none")

    for axes in figure.axes if fit_text else ():
        _thin_ticks(axes.xaxis)
        _thin_ticks(axes.yaxis)


def _plain_log_ticks(axes: Axes) -> None:
    """Label whichever axis is logarithmic with plain numbers."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() in ("log", "symlog"):
            plain_ticks(axis)


def _wrap_labels(axes: Axes) -> bool:
    """Break the title and the axis labels at spaces into lines no longer than the axes, and say whether any changed."""
    width, height = axes.bbox.size
    changed = False
    for text, room in ((axes.title, width), (axes.xaxis.label, width), (axes.yaxis.label, height)):
        original = text.get_text()
        characters = max(map(len, original.split("\n")))
        while characters > 1 and " " in text.get_text() and max(text.get_window_extent().size) > room:
            characters -= 1
            text.set_text(textwrap.fill(original, characters, break_long_words=False, break_on_hyphens=False))
        changed |= text.get_text() != original
    return changed


def _thin_ticks(axis: Axis) -> None:
    """Keep only every n-th tick of an axis, with the least n at which the ticks' labels do not touch."""
    low, high = sorted(axis.get_view_interval())
    labels = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    shown = {place: label for place, label in labels if low <= place <= high and label.get_text()}
    if any(label.get_rotation() for label in shown.values()):
        return

    # An axis that the layout lengthened can have a new tick, whose label reaches beyond the figure's edge.
    boxes = {place: label.get_window_extent() for place, label in shown.items()}
    places = [place for place, box in boxes.items() if box.x1 <= axis.figure.bbox.x1 or axis is axis.axes.yaxis]

    # Labels side by side need 5 points between them. Stacked boxes may overlap, as they are taller than their digits.
    padding = (5 if axis is axis.axes.xaxis else -1) * axis.figure.dpi / 72
    step = 1
    while any(boxes[one].padded(padding).overlaps(boxes[other]) for one, other in pairwise(places[::-step])):
        step += 1
    if len(places[::-step]) < len(shown):
        axis.set_major_locator(ticker.FixedLocator(sorted(places[::-step])))


def _legend_inside(axes: Axes, entries: dict[str, Artist]) -> None:
    """Put a legend at the top of the axes, and raise their upper limit so that all the data lies beneath it."""
    points = FontProperties(size="x-small").get_size_in_points()
    with mpl.rc_context({"text.parse_math": False}):  # A dollar sign in a folder's name stays a dollar sign.
        legend = axes.legend(
            **legend_arguments(entries, width=72 * axes.bbox.width / axes.figure.dpi / points),
            loc="upper center",
            fontsize=points,
            labelspacing=0.25,
            borderaxespad=0.2,
            framealpha=1,
            edgecolor="none",
        )

    # The legend and a margin beneath it get this share of the axes' height.
    share = min(legend.get_window_extent().height / axes.bbox.height + 0.08, 0.8)
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(axes.get_ylim())
    (new_top,) = scale.inverted().transform([bottom + (top - bottom) / (1 - share)])
    axes.set_ylim(top=new_top, auto=None)
