"""Labels for points, which keep clear of each other and of the data at any size of the axes."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import PathCollection
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox, IdentityTransform
from numpy.typing import NDArray

from ibrun.plotting.style import GREY

# These are a label's candidate offsets from its point, best first, in heights of its text. An adjacent label touches
# its point, and a distant label gets a leader line. A horizontal offset is counted from the label's edge.
_ADJACENT = [(0, 1.2), (0, -1.2), (-0.6, 0), (0.6, 0)]
_DISTANT = [(across, side * up) for up in (2.4, 3.6, 4.8, 6) for side in (-1, 1) for across in (0, -1, 1)]
_OFFSETS = np.array([*_ADJACENT, *_DISTANT])
_MARGIN = 2  # points, about the radius of a marker
_OVERHANG = 4  # points by which a label may rise above the axes, which leaves it below their title


def label_point(axes: Axes, text: str, point: tuple[float, float], *, leader: bool = True, **style: Any) -> None:
    """Write a label near a point. A label for which no room is left is not drawn, so give the main ones first.

    Args:
        axes: The axes that hold the point.
        text: The label.
        point: Its coordinates.
        leader: Whether a line leads from a distant label to the point.
        style: Further arguments of ``Annotation``.
    """
    line = {"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": _MARGIN}
    label = _PointLabel(
        text,
        xy=point,
        xytext=(0, 0),
        textcoords="offset points",
        ha="center",
        va="center",
        fontsize="small",
        bbox={"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.5},
        arrowprops=line if leader else None,
        zorder=6,
        in_layout=False,
        clip_on=False,
        transform=IdentityTransform(),
        **style,
    )
    axes.add_artist(label)


class _PointLabel(Annotation):
    """An annotation that chooses its place whenever it is drawn, because only then is the size of the axes known."""

    box: Bbox | None = None  # in pixels, or None if no place was free

    def draw(self, renderer: RendererBase) -> None:
        axes: Any = self.axes
        earlier = axes.texts[: axes.texts.index(self)]
        taken = [label.box for label in earlier if isinstance(label, _PointLabel) and label.box is not None]
        if legend := axes.get_legend():
            taken.append(legend.get_window_extent(renderer))

        self.box = _place(self, axes, taken, renderer)
        if self.box is not None:
            super().draw(renderer)


def _data_points(axes: Axes) -> NDArray[np.float64]:
    """Return the points of the axes' lines and scatter plots in pixels, as (point, coordinate)."""
    lines = [line.get_xydata() for line in axes.lines if line.get_transform() is axes.transData]
    dots = [each.get_offsets() for each in axes.collections if isinstance(each, PathCollection)]
    return axes.transData.transform(np.concatenate([np.empty((0, 2)), *lines, *dots]))


def _place(label: Annotation, axes: Axes, taken: list[Bbox], renderer: RendererBase) -> Bbox | None:
    """Move a label to the free place that covers the fewest points, and return its box, or None if none is free."""
    pixels_per_point = axes.figure.dpi / 72
    width, _, _ = renderer.get_text_width_height_descent(label.get_text(), label.get_fontproperties(), ismath=False)
    height = label.get_fontproperties().get_size_in_points() * pixels_per_point
    half = np.array([width, height]) / 2 + pixels_per_point

    # The candidates are centres, in pixels. A candidate beyond the edge of the axes moves inside.
    transform = axes.transAxes if label.xycoords == "axes fraction" else axes.transData
    point = transform.transform(label.xy)
    centres = point + _OFFSETS * height + np.sign(_OFFSETS) * [width / 2, 0]
    centres = np.clip(centres, axes.bbox.min + half, axes.bbox.max - half + [0, _OVERHANG * pixels_per_point])

    distances = np.abs(_data_points(axes) - centres[:, None])  # (candidate, point, coordinate)
    covered = (distances < half + _MARGIN * pixels_per_point / 2).all(axis=2).sum(axis=1)
    for candidate in np.argsort(covered, kind="stable"):
        centre = centres[candidate]
        box = Bbox([centre - half, centre + half])
        if not box.count_overlaps(taken):
            label.xyann = tuple((centre - point) / pixels_per_point)
            if label.arrow_patch:
                label.arrow_patch.set_visible(candidate >= len(_ADJACENT))
            return box
    return None
